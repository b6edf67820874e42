#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "bridge/operators.h"
#include "group.h"

// The library sees a tensor as a matrix, or as so many elements. These make the ranks agree on the
// rest, during the collective calls of `body`.
namespace tileweave::adapter {

using Body = bridge::FunctionRef<void()>;

// Leaves out dimensions of 1, which pair no element with another; all empty shapes are one.
uint64_t HashShape(at::IntArrayRef sizes);

// Agree on the type of `like`, and on the shapes of `shaped` as HashShape sees them.
void WithShapes(const Team& team, const at::Tensor& like, at::TensorList shaped, Body body);

// Agree on the number of tensors in a call.
void WithCount(const Team& team, size_t count, Body body);

// For an all-to-all: agree on the type of `like`, and in pairs on the HashShape of each part.
// Errors show the shapes of `shown`.
void WithParts(const Team& team, const at::Tensor& like, std::span<const uint64_t> sent,
               std::span<const uint64_t> expected, at::TensorList shown, Body body);

// What the ranks of an operator must have in common, exactly.
struct OperatorTerms {
  const std::string& group_name;  // For its note; see NoteOf.
  at::IntArrayRef shape = {};
  std::optional<int64_t> dim = std::nullopt;
};

void RunOperator(Group& group, const OperatorTerms& terms,
                 bridge::FunctionRef<void(const Team&)> body);

}  // namespace tileweave::adapter
