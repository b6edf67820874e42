#include "agreement.h"

#include "base/hash.h"
#include "registry.h"
#include "tensors.h"

namespace tileweave::adapter {
namespace {

using internal::Mix;

uint64_t HashType(const at::Tensor& tensor) {
  return Mix(static_cast<uint64_t>(tensor.scalar_type()) + 1);
}

std::string DescribeTensors(const at::Tensor& like, at::TensorList shaped) {
  std::string text = c10::str("torch.", TypeName(like));
  for (const at::Tensor& tensor : shaped) text += c10::str(" ", tensor.sizes());
  return text;
}

}  // namespace

uint64_t HashShape(at::IntArrayRef sizes) {
  uint64_t hash = 1;
  for (const int64_t size : sizes) {
    if (size == 0) return 0;
    if (size != 1) hash = Mix(hash + size);
  }
  return hash;
}

void WithShapes(const Team& team, const at::Tensor& like, at::TensorList shaped, Body body) {
  uint64_t hash = HashType(like);
  for (const at::Tensor& tensor : shaped) hash = Mix(hash + HashShape(tensor.sizes()));
  bridge::WithTerms(team, {hash, 0, [&] { return DescribeTensors(like, shaped); }}, body);
}

void WithCount(const Team& team, size_t count, Body body) {
  bridge::WithTerms(team, {Mix(count), 0, [&] { return c10::str("tensors=", count); }}, body);
}

void WithParts(const Team& team, const at::Tensor& like, std::span<const uint64_t> sent,
               std::span<const uint64_t> expected, at::TensorList shown, Body body) {
  const auto part = [&](uint64_t from, uint64_t to, uint64_t shape) {
    return Mix(Mix(from * sent.size() + to) + shape);
  };
  const int rank = team.rank();
  uint64_t balance = 0;
  for (size_t other = 0; other < sent.size(); ++other)
    balance += part(rank, other, sent[other]) - part(other, rank, expected[other]);
  const auto describe = [&] { return DescribeTensors(like, shown); };
  bridge::WithTerms(team, {HashType(like), balance, describe}, body);
}

void RunOperator(Group& group, const OperatorTerms& terms,
                 bridge::FunctionRef<void(const Team&)> body) {
  const std::string_view note = NoteOf(terms.group_name);
  uint64_t hash = internal::Hash(note) + terms.dim.value_or(-1);
  for (const int64_t size : terms.shape) hash = Mix(Mix(hash) + size);
  const auto describe = [&] {
    return c10::str(terms.shape.empty() ? "" : c10::str("shape=", terms.shape, ", "),
                    terms.dim ? c10::str("dim=", *terms.dim, ", ") : "",
                    note.empty() ? "no gradient to exchange" : note);
  };
  group.Run(
      [&](const Team& team) { bridge::WithTerms(team, {hash, 0, describe}, [&] { body(team); }); });
}

}  // namespace tileweave::adapter
