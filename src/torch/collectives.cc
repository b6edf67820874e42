#include "collectives.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/sparse_coo_tensor.h>

#include <algorithm>

#include "agreement.h"
#include "overlap.h"
#include "tensors.h"
#include "tileweave/collectives.h"

namespace tileweave::adapter {
namespace {

using Counts = std::vector<size_t>;

void CheckLike(std::string_view name, const at::Tensor& tensor, const at::Tensor& other) {
  CheckDense(name, tensor);
  TORCH_CHECK(tensor.scalar_type() == other.scalar_type(), name, " is ", TypeName(tensor),
              "; it must be ", TypeName(other), ", as the call's other tensors are");
}

void CheckCount(std::string_view name, const at::Tensor& tensor, int64_t count) {
  TORCH_CHECK(tensor.numel() == count, name, " has shape ", tensor.sizes(), "; it must have ",
              count, " elements");
}

// A flat tensor stands for any shape.
void CheckFits(std::string_view name, const at::Tensor& part, const at::Tensor& like) {
  CheckCount(name, part, like.numel());
  const auto is_flat = [](const at::Tensor& x) {
    return HashShape(x.sizes()) == HashShape(x.numel());
  };
  TORCH_CHECK(HashShape(part.sizes()) == HashShape(like.sizes()) || is_flat(part) || is_flat(like),
              name, " has shape ", part.sizes(), "; it must be ", like.sizes());
}

void CheckOutputsApart(std::string_view name, const Tensors& outputs) {
  TORCH_CHECK(!AnyOverlap(outputs), "the tensors of ", name,
              " are expanded or share memory; each "
              "element must have its own, so that it can be written");
}

void CheckList(std::string_view name, const Tensors& parts, Place place, const at::Tensor& like) {
  TORCH_CHECK(std::ssize(parts) == place.size, name, " has ", parts.size(),
              " tensors; it needs one for each of ", place.size, " ranks");
  for (const at::Tensor& part : parts) CheckLike(c10::str("a tensor of ", name), part, like);
}

// A contiguous input that overlaps `out` at most as part number `part` of the larger of the two.
at::Tensor InputApart(const at::Tensor& input, const Elements& out, std::optional<int> part) {
  const at::Tensor dense = Plain(input);
  const auto in_begin = reinterpret_cast<uintptr_t>(dense.const_data_ptr());
  const auto out_begin = reinterpret_cast<uintptr_t>(out.data);
  const size_t out_bytes = out.count * SizeOf(out.dtype);
  const bool apart = in_begin + dense.nbytes() <= out_begin || out_begin + out_bytes <= in_begin;
  const bool in_place =
      part && (dense.nbytes() < out_bytes ? in_begin == out_begin + *part * dense.nbytes()
                                          : out_begin == in_begin + *part * out_bytes);
  return apart || in_place ? dense : dense.clone();
}

at::Tensor Joined(const Tensors& parts) {
  Tensors flat;
  for (const at::Tensor& part : parts) flat.push_back(part.reshape(-1));
  return Plain(at::cat(flat));
}

at::Tensor RoomFor(const Tensors& parts) {
  int64_t total = 0;
  for (const at::Tensor& part : parts) total += part.numel();
  return NewTensor({total}, parts[0].scalar_type());
}

void Distribute(const at::Tensor& joined, const Tensors& parts) {
  int64_t offset = 0;
  for (const at::Tensor& part : parts) {
    part.copy_(joined.narrow(0, offset, part.numel()).view(part.sizes()));
    offset += part.numel();
  }
}

bool AreEven(const Tensors& parts) {
  return std::ranges::all_of(
      parts, [&](const at::Tensor& part) { return part.numel() == parts[0].numel(); });
}

// In the units of Elements.
size_t CountOf(const at::Tensor& like, int64_t elements) {
  return elements * like.itemsize() / SizeOf(ElementType(like));
}

Counts CountsOf(const Tensors& parts) {
  Counts counts;
  for (const at::Tensor& part : parts) counts.push_back(CountOf(part, part.numel()));
  return counts;
}

Counts CountsOf(std::string_view name, const at::Tensor& tensor, at::IntArrayRef splits,
                int ranks) {
  const int64_t rows = tensor.dim() > 0 ? tensor.size(0) : 1;
  std::vector<int64_t> parts = splits.vec();
  if (splits.empty()) {
    TORCH_CHECK(rows % ranks == 0, name, " has ", rows, " rows; without split sizes, ", ranks,
                " ranks must divide that");
    parts.assign(ranks, rows / ranks);
  }
  TORCH_CHECK(std::ssize(parts) == ranks && std::ranges::min(parts) >= 0 &&
                  c10::sum_integers(parts) == rows,
              name, "_split_sizes is ", splits, "; it must divide ", rows, " rows among ", ranks,
              " ranks");
  Counts counts;
  for (const int64_t part : parts)
    counts.push_back(CountOf(tensor, rows > 0 ? part * (tensor.numel() / rows) : 0));
  return counts;
}

Counts ShapesOf(const Tensors& parts) {
  Counts shapes;
  for (const at::Tensor& part : parts) shapes.push_back(HashShape(part.sizes()));
  return shapes;
}

// For parts that are rows of `tensor`. An empty one has no shape to agree on.
Counts ShapesOf(const at::Tensor& tensor, Counts counts) {
  const uint64_t row = HashShape(tensor.sizes().slice(std::min<int64_t>(tensor.dim(), 1)));
  for (size_t& part : counts) part = part > 0 ? row : 0;
  return counts;
}

// A torch.distributed.ReduceOp, for one type.
class Reduction {
 public:
  Reduction(const c10d::ReduceOp& op, const at::Tensor& tensor) : op_(Translate(op, tensor)) {
    if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return;
    const auto* extra = dynamic_cast<const c10d::PreMulSumSupplement*>(op.supplement_.get());
    TORCH_CHECK(extra != nullptr && tensor.is_floating_point(),
                "op is PREMUL_SUM; it needs a factor and a floating-point tensor");
    factor_ =
        extra->tensor_factor.defined() ? extra->tensor_factor.item<double>() : extra->double_factor;
  }

  ReduceOp op() const { return op_; }
  at::Tensor Scaled(const at::Tensor& input) const { return factor_ ? input.mul(*factor_) : input; }

 private:
  static ReduceOp Translate(c10d::ReduceOp::RedOpType op, const at::Tensor& tensor) {
    using Op = c10d::ReduceOp;
    const bool logical = tensor.scalar_type() == at::kBool;
    TORCH_CHECK(logical || ToDType(c10::toRealValueType(tensor.scalar_type())), "the tensor is ",
                TypeName(tensor), ", which cannot be reduced");
    TORCH_CHECK(!tensor.is_complex() || op == Op::SUM || op == Op::AVG,
                "a complex tensor can be reduced only with SUM or AVG");
    TORCH_CHECK(!logical || op != Op::AVG, "a bool tensor cannot be reduced with AVG");
    switch (op) {
      case Op::SUM:
      case Op::PREMUL_SUM:
        return logical ? ReduceOp::kOr : ReduceOp::kSum;
      case Op::AVG:
        return ReduceOp::kAverage;
      case Op::PRODUCT:
        return ReduceOp::kProduct;
      case Op::MIN:
        return ReduceOp::kMin;
      case Op::MAX:
        return ReduceOp::kMax;
      case Op::BAND:
        return ReduceOp::kAnd;
      case Op::BOR:
        return ReduceOp::kOr;
      case Op::BXOR:
        return ReduceOp::kXor;
      default:
        TORCH_CHECK(false, "op is ", static_cast<int>(op),
                    ", which is no reduction that Tileweave knows");
    }
  }

  ReduceOp op_;
  std::optional<double> factor_;
};

void RunReduce(const Team& team, const at::Tensor& output, const at::Tensor& input,
               const Reduction& reduction, std::optional<int> root) {
  const bool wanted = !root || *root == team.rank();
  const Staged staged(output);
  const Elements out = wanted ? staged.elements() : Elements{};
  const at::Tensor dense = InputApart(reduction.Scaled(input), out, 0);
  const Elements in = InputElements(dense);
  WithShapes(team, input, input, [&] {
    root ? Reduce(team, in.data, out.data, in.count, in.dtype, *root, reduction.op())
         : AllReduce(team, in.data, out.data, in.count, in.dtype, reduction.op());
  });
  if (wanted) staged.WriteBack();
}

// `output` is undefined on a rank that gets nothing. The ranks agree on the shapes of `shaped`.
void RunGather(const Team& team, const at::Tensor& output, const at::Tensor& input,
               at::TensorList shaped, std::optional<int> root) {
  const std::optional<Staged> staged =
      output.defined() ? std::optional(Staged(output)) : std::nullopt;
  const Elements out = staged ? staged->elements() : Elements{};
  const at::Tensor dense = InputApart(input, out, team.rank());
  const Elements in = InputElements(dense);
  WithShapes(team, input, shaped, [&] {
    root ? Gather(team, in.data, out.data, in.count, in.dtype, *root)
         : AllGather(team, in.data, out.data, in.count, in.dtype);
  });
  if (staged) staged->WriteBack();
}

void RunBroadcast(const Team& team, const at::Tensor& tensor, int root) {
  const Staged staged(tensor);
  const Elements data = staged.elements();
  Broadcast(team, data.data, data.count, data.dtype, root);
  if (team.rank() != root) staged.WriteBack();
}

void RunReduceScatter(const Team& team, const at::Tensor& output, const at::Tensor& input,
                      const Reduction& reduction) {
  const Staged staged(output);
  const Elements out = staged.elements();
  const at::Tensor dense = InputApart(reduction.Scaled(input), out, team.rank());
  ReduceScatter(team, dense.const_data_ptr(), out.data, out.count, out.dtype, reduction.op());
  staged.WriteBack();
}

void RunAllToAll(const Team& team, const at::Tensor& output, const at::Tensor& input,
                 const Counts& out_counts, const Counts& in_counts) {
  const Staged staged(output);
  const Elements out = staged.elements();
  const at::Tensor dense = InputApart(input, out, std::nullopt);
  AllToAllV(team, dense.const_data_ptr(), in_counts, out.data, out_counts, out.dtype);
  staged.WriteBack();
}

// Every rank gets every rank's entries, and adds up those with equal indices.
void RunSparseSum(const Team& team, const at::Tensor& tensor) {
  const at::Tensor own = tensor.coalesce();
  const int64_t entries = own._nnz();
  std::vector<int64_t> counts(team.size());
  WithShapes(team, own, own, [&] { AllGather(team, &entries, counts.data(), 1, DType::kInt64); });
  const auto stacked = [&](const at::Tensor& mine) {
    std::vector<int64_t> sizes = mine.sizes().vec();
    sizes[0] = c10::sum_integers(counts);
    const at::Tensor all = NewTensor(sizes, mine.scalar_type());
    const Tensors parts = all.split_with_sizes(counts);
    parts[team.rank()].copy_(mine);
    for (int rank = 0; rank < team.size(); ++rank)
      WithShapes(team, all, parts[rank], [&] { RunBroadcast(team, parts[rank], rank); });
    return all;
  };
  const at::Tensor indices = stacked(own._indices().t()).t();
  tensor.copy_(at::sparse_coo_tensor(indices, stacked(own._values()), own.sizes(), own.options())
                   .coalesce());
}

}  // namespace

Plan PlanEach(const Tensors& inputs, const std::function<Plan(size_t)>& make) {
  if (inputs.size() == 1) return make(0);
  Tensors outputs;
  std::vector<Plan> plans;
  for (size_t i = 0; i < inputs.size(); ++i) {
    plans.push_back(make(i));
    for (const at::Tensor& earlier : outputs) {
      const bool dense = !earlier.is_sparse() && !inputs[i].is_sparse();
      TORCH_CHECK(!dense || !earlier.is_alias_of(inputs[i]) || !Overlap(earlier, inputs[i]),
                  "input ", i, " shares memory with an earlier output, which would overwrite it");
    }
    outputs.insert(outputs.end(), plans[i].outputs.begin(), plans[i].outputs.end());
  }
  CheckOutputsApart("the call", outputs);
  return {outputs, [plans](const Team& team) {
            WithCount(team, plans.size(), [&] {
              for (const Plan& plan : plans) plan.run(team);
            });
          }};
}

// torch.distributed asks only for the same number of elements here.
Plan PlanBroadcast(Place place, const at::Tensor& tensor, int root) {
  CheckWritable("tensor", tensor);
  const auto run = [=](const Team& team) {
    WithShapes(team, tensor, {}, [&] { RunBroadcast(team, tensor, root); });
  };
  return {{tensor}, run, place.rank != root};
}

Plan PlanReduce(const at::Tensor& tensor, const c10d::ReduceOp& op, std::optional<int> root) {
  if (tensor.is_sparse() && !root) {
    TORCH_CHECK(op.op_ == c10d::ReduceOp::SUM, "a sparse tensor can be reduced only with SUM");
    return {{tensor}, [=](const Team& team) { RunSparseSum(team, tensor); }};
  }
  CheckWritable("tensor", tensor);
  return {{tensor}, [=, reduction = Reduction(op, tensor)](const Team& team) {
            RunReduce(team, tensor, tensor, reduction, root);
          }};
}

Plan PlanGather(Place place, const at::Tensor& output, const at::Tensor& input,
                std::optional<int> root) {
  CheckDense("the input", input);
  if (root && *root != place.rank)
    return {{}, [=](const Team& team) { RunGather(team, {}, input, input, root); }};
  CheckWritable("the output", output);
  CheckLike("the output", output, input);
  CheckCount("the output", output, input.numel() * place.size);
  return {{output}, [=](const Team& team) { RunGather(team, output, input, input, root); }};
}

Plan PlanGather(Place place, const Tensors& outputs, const at::Tensor& input,
                std::optional<int> root) {
  if (root && *root != place.rank) return PlanGather(place, at::Tensor(), input, root);
  CheckDense("tensor", input);
  CheckList("the output list", outputs, place, input);
  CheckOutputsApart("the output list", outputs);
  CheckFits("this rank's tensor of the output list", outputs[place.rank], input);
  if (AreEven(outputs)) {
    // Where the list itself has different shapes, it says what each rank's is.
    const Counts shapes = ShapesOf(outputs);
    const bool mixed = !root && std::ranges::count(shapes, shapes[0]) < place.size;
    for (const at::Tensor& output : mixed ? Tensors() : outputs)
      CheckFits("a tensor of the output list", output, input);
    return {outputs, [=](const Team& team) {
              const at::Tensor joined = RoomFor(outputs);
              RunGather(team, joined, input, mixed ? at::TensorList(outputs) : input, root);
              Distribute(joined, outputs);
            }};
  }
  TORCH_CHECK(!root, "the tensors of gather_list differ in size; they must all have ",
              input.numel(), " elements");
  return {outputs, [=](const Team& team) {
            const at::Tensor& own = outputs[place.rank];
            own.copy_((Overlap(own, input) ? input.clone() : input).reshape(own.sizes()));
            WithShapes(team, input, outputs, [&] {
              for (int rank = 0; rank < place.size; ++rank) RunBroadcast(team, outputs[rank], rank);
            });
          }};
}

Plan PlanScatter(Place place, const at::Tensor& output, const Tensors& inputs, int root) {
  CheckWritable("tensor", output);
  if (place.rank == root) {
    CheckList("scatter_list", inputs, place, output);
    for (const at::Tensor& input : inputs) CheckFits("a tensor of scatter_list", input, output);
  }
  return {{output}, [=](const Team& team) {
            const Staged staged(output);
            const Elements out = staged.elements();
            const at::Tensor joined = place.rank == root ? Joined(inputs) : at::Tensor();
            const void* in = joined.defined() ? joined.const_data_ptr() : nullptr;
            WithShapes(team, output, output,
                       [&] { Scatter(team, in, out.data, out.count, out.dtype, root); });
            staged.WriteBack();
          }};
}

Plan PlanReduceScatter(Place place, const at::Tensor& output, const at::Tensor& input,
                       const c10d::ReduceOp& op) {
  CheckWritable("the output", output);
  CheckLike("the input", input, output);
  CheckCount("the input", input, output.numel() * place.size);
  return {{output}, [=, reduction = Reduction(op, output)](const Team& team) {
            WithShapes(team, output, {output, input},
                       [&] { RunReduceScatter(team, output, input, reduction); });
          }};
}

Plan PlanReduceScatter(Place place, const at::Tensor& output, const Tensors& inputs,
                       const c10d::ReduceOp& op) {
  CheckWritable("the output", output);
  CheckList("input_list", inputs, place, output);
  CheckFits("this rank's tensor of input_list", inputs[place.rank], output);
  return {{output}, [=, reduction = Reduction(op, output)](const Team& team) {
            WithShapes(team, output, inputs, [&] {
              if (AreEven(inputs)) return RunReduceScatter(team, output, Joined(inputs), reduction);
              // Written last, since it may be an input of a later rank's sum.
              const at::Tensor sum = NewTensor(output.sizes(), output.scalar_type());
              for (int rank = 0; rank < place.size; ++rank)
                RunReduce(team, sum, inputs[rank], reduction, rank);
              output.copy_(sum);
            });
          }};
}

Plan PlanAllToAll(Place place, const at::Tensor& output, const at::Tensor& input,
                  at::IntArrayRef output_splits, at::IntArrayRef input_splits) {
  CheckWritable("output", output);
  CheckLike("input", input, output);
  return {{output},
          [=, out_counts = CountsOf("output", output, output_splits, place.size),
           in_counts = CountsOf("input", input, input_splits, place.size)](const Team& team) {
            const at::Tensor& rows = input.numel() > 0 ? input : output;
            WithParts(team, output, ShapesOf(rows, in_counts), ShapesOf(rows, out_counts), rows,
                      [&] { RunAllToAll(team, output, input, out_counts, in_counts); });
          }};
}

Plan PlanAllToAll(Place place, const Tensors& outputs, const Tensors& inputs) {
  TORCH_CHECK(!inputs.empty(), "input_tensor_list is empty; it needs one tensor for each rank");
  CheckList("input_tensor_list", inputs, place, inputs[0]);
  CheckList("output_tensor_list", outputs, place, inputs[0]);
  CheckOutputsApart("output_tensor_list", outputs);
  return {outputs, [=](const Team& team) {
            const at::Tensor joined = RoomFor(outputs);
            Tensors both = inputs;
            both.insert(both.end(), outputs.begin(), outputs.end());
            WithParts(team, joined, ShapesOf(inputs), ShapesOf(outputs), both, [&] {
              RunAllToAll(team, joined, Joined(inputs), CountsOf(outputs), CountsOf(inputs));
            });
            Distribute(joined, outputs);
          }};
}

}  // namespace tileweave::adapter
