#include "sampling.h"

#include <c10/util/Exception.h>

#include "bridge/sampling.h"

namespace tileweave::adapter {
namespace {

std::span<float> ScoresOf(const pybind11::buffer& scores, int64_t row) {
  const pybind11::buffer_info all = scores.request(/*writable=*/true);
  TORCH_CHECK(all.item_type_is_equivalent_to<float>() && all.ndim == 2 && row >= 0 &&
                  row < all.shape[0] && all.strides[1] == sizeof(float),
              "the scores have no row ", row, " of adjacent floats");
  return {static_cast<float*>(all.ptr) + row * (all.strides[0] / all.itemsize),
          static_cast<size_t>(all.shape[1])};
}

int64_t Draw(const pybind11::buffer& scores, int64_t row, double temperature, int64_t top_k,
             double top_p, double min_p, double uniform) {
  const int64_t token =
      bridge::Draw(ScoresOf(scores, row), {temperature, top_k, top_p, min_p}, uniform);
  TORCH_CHECK(token >= 0, "cannot sample: the scores have a NaN or +inf, or are all -inf");
  return token;
}

// `tokens` is an array of int64.
void Penalize(const pybind11::buffer& scores, int64_t row, const pybind11::buffer& tokens,
              float penalty) {
  const pybind11::buffer_info seen = tokens.request();
  TORCH_CHECK(seen.item_type_is_equivalent_to<int64_t>(), "the tokens are not int64");
  bridge::Penalize(ScoresOf(scores, row),
                   {static_cast<const int64_t*>(seen.ptr), static_cast<size_t>(seen.size)},
                   penalty);
}

}  // namespace

void DefineSampling(pybind11::module_& module) {
  module.def("draw", &Draw);
  module.def("penalize", &Penalize);
}

}  // namespace tileweave::adapter
