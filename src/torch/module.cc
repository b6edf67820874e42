// The extension module: what Python needs besides the operators.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"
#include "bridge/packed.h"
#include "registry.h"
#include "sampling.h"
#include "step.h"

namespace tileweave::adapter {
namespace {

c10::intrusive_ptr<c10d::Backend> CreateBackend(const c10d::DistributedBackendOptions& options) {
  return c10::make_intrusive<Backend>(options);
}

void OpenStandalone(const std::string& name, int rank, int size, size_t heap_bytes,
                    const std::string& url) {
  SetStandaloneGroup(
      name,
      Group::Join({.rank = rank, .world_size = size, .rendezvous = url, .heap_bytes = heap_bytes},
                  {}));
}

void CloseStandalone(const std::string& name) { SetStandaloneGroup(name, nullptr); }

void RefuseCall(const std::string& group_name, const std::string& call, const std::string& reason) {
  GroupNamed(group_name)->Refuse(call, reason);
}

int GroupSize(const std::string& group_name) { return GroupNamed(group_name)->place().size; }

// The address of the group's place for kernels, and what keeps that alive.
pybind11::tuple KernelSite(const std::string& group_name) {
  using Owner = std::shared_ptr<Group>;
  auto owner = [&] {
    const pybind11::gil_scoped_release released;
    return std::make_unique<Owner>(GroupNamed(group_name));
  }();
  const auto address = reinterpret_cast<uintptr_t>(&(*owner)->job().kernels());
  return pybind11::make_tuple(address, pybind11::capsule(owner.release(), [](void* kept) {
                                delete static_cast<Owner*>(kept);
                              }));
}

size_t PackedSize(int64_t rows, int64_t cols, const std::string& format, bool stacked,
                  bool ordered) {
  return bridge::PackedSize(rows, cols, bridge::ParseWeightFormat("format", format), stacked,
                            ordered);
}

// The fields of Python's Traits.
pybind11::list DescribeFormats() {
  pybind11::list all;
  for (const FormatTraits& each : kFormats) {
    all.append(pybind11::make_tuple(
        each.name, each.bits(), each.block, each.record().size(), each.record().groups,
        each.record().offset != OffsetKind::kNone, each.interleaved, each.has_integer_codes(),
        each.rounding != Rounding::kNone, each.for_weights, each.for_activations));
  }
  return all;
}

}  // namespace
}  // namespace tileweave::adapter

PYBIND11_MODULE(_tileweave_adapter, module) {
  using namespace tileweave::adapter;
  const pybind11::call_guard<pybind11::gil_scoped_release> released;
  module.def("set_main_thread", &SetMainThread);
  module.def("create_backend", &CreateBackend, released);
  module.def("open_standalone", &OpenStandalone, released);
  module.def("close_standalone", &CloseStandalone, released);
  module.def("close_all", &Group::CloseAll, released);
  module.def("refuse", &RefuseCall, released);
  module.def("group_size", &GroupSize, released);
  module.def("kernel_site", &KernelSite);
  module.def("rethrow_interrupt", &RethrowInterrupt);
  module.def("formats", &DescribeFormats);
  module.def("packed_size", &PackedSize);
  DefineStep(module);
  DefineSampling(module);
}
