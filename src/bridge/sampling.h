#pragma once

#include <cstdint>
#include <span>

#include "tileweave/export.h"

// The usual ways to choose a token from its scores.
namespace tileweave::bridge {

// They apply in this order, and each sees the probabilities of only what the last has left.
struct Sampling {
  double temperature = 1;
  int64_t top_k = 0;  // Those level with the k-th stay too. 0 keeps all.
  double top_p = 1;
  double min_p = 0;
};

// The token that a `uniform` number from [0, 1) picks, or -1 if the scores have a NaN or +inf, or
// are all -inf.
TILEWEAVE_API int64_t Draw(std::span<const float> scores, const Sampling& how, double uniform);

// Once for each distinct token, divides a positive score and multiplies a negative one.
TILEWEAVE_API void Penalize(std::span<float> scores, std::span<const int64_t> tokens,
                            float penalty);

}  // namespace tileweave::bridge
