#include "onednn.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <memory>

#include "cli/fused_fixture.h"

namespace tileweave::bench {
namespace {

using dnnl::memory;

memory::desc Describe(const ConstMatrixView& view, memory::format_tag layout) {
  return {{view.rows, view.cols}, memory::data_type::bf16, layout};
}

memory Wrap(const ConstMatrixView& view, const dnnl::engine& engine) {
  return {Describe(view, memory::format_tag::ab), engine, const_cast<void*>(view.data)};
}

struct Reordered {
  internal::Buffer storage;  // On huge pages, like ours.
  memory weights;
};

}  // namespace

std::optional<std::function<void()>> OneDnnMatmul(const ConstMatrixView& a,
                                                  const ConstMatrixView& b, const MatrixView& out) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const memory source = Wrap(a, engine);
  const memory result = Wrap(out, engine);
  const memory::desc any = Describe(b, memory::format_tag::any);
#if DNNL_VERSION_MAJOR < 3
  const dnnl::matmul::primitive_desc plan({source.get_desc(), any, result.get_desc()}, engine,
                                          true);
#else
  const dnnl::matmul::primitive_desc plan(engine, source.get_desc(), any, result.get_desc(), {},
                                          true);
#endif
  if (!plan) return std::nullopt;
  const size_t bytes = plan.weights_desc().get_size();
  const auto copies = std::make_shared<cli::Rotation<Reordered>>(bytes, [&] {
    Reordered copy = {internal::Buffer(bytes), {}};
    copy.weights = memory(plan.weights_desc(), engine, copy.storage.data());
    memory plain = Wrap(b, engine);
    dnnl::reorder(plain, copy.weights).execute(stream, plain, copy.weights);
    stream.wait();
    return copy;
  });
  return [=, matmul = dnnl::matmul(plan)]() mutable {
    matmul.execute(stream, {{DNNL_ARG_SRC, source},
                            {DNNL_ARG_WEIGHTS, copies->Next().weights},
                            {DNNL_ARG_DST, result}});
    stream.wait();
  };
}

}  // namespace tileweave::bench
