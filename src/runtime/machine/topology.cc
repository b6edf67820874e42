#include "runtime/machine/topology.h"

#include <hwloc.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <memory>
#include <system_error>

#include "base/check.h"
#include "base/text.h"

namespace tileweave::internal {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap ToBitmap(const CpuSet& cpus) {
  Bitmap bitmap(hwloc_bitmap_alloc(), &hwloc_bitmap_free);
  for (const int cpu : cpus) hwloc_bitmap_set(bitmap.get(), cpu);
  return bitmap;
}

CpuSet ToCpus(hwloc_const_bitmap_t bitmap) {
  CpuSet cpus;
  const int last = hwloc_bitmap_last(bitmap);
  for (int cpu = 0; cpu <= last; ++cpu) {
    if (hwloc_bitmap_isset(bitmap, cpu) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

void WarnOnce(std::string_view what) {
  static std::atomic<bool> warned = false;
  const std::string reason = std::generic_category().message(errno);
  if (warned.exchange(true)) return;
  Warn(fmt::format("cannot bind {} ({}); results are unaffected. TILEWEAVE_BIND=0 skips binding.",
                   what, reason));
}

}  // namespace

std::string FormatCpus(const CpuSet& cpus) {
  const Bitmap bitmap = ToBitmap(cpus);
  std::string text(hwloc_bitmap_list_snprintf(nullptr, 0, bitmap.get()), '\0');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, bitmap.get());
  return text;
}

CpuSet ParseCpus(const std::string& text) {
  const Bitmap bitmap = ToBitmap({});
  hwloc_bitmap_list_sscanf(bitmap.get(), text.c_str());
  return ToCpus(bitmap.get());
}

Topology::Topology(const std::string& synthetic) {
  if (hwloc_topology_init(&topology_) != 0) ThrowErrno("cannot start hwloc");
  // Otherwise discovery moves this thread over every CPU, those outside its mask included.
  hwloc_topology_set_flags(topology_, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (!synthetic.empty()) hwloc_topology_set_synthetic(topology_, synthetic.c_str());
  if (hwloc_topology_load(topology_) != 0) {
    hwloc_topology_destroy(topology_);
    ThrowErrno("cannot read the machine's topology");
  }
}

Topology::~Topology() { hwloc_topology_destroy(topology_); }

std::string Topology::CpuModel() const {
  hwloc_obj_t package = hwloc_get_obj_by_type(topology_, HWLOC_OBJ_PACKAGE, 0);
  const char* model = hwloc_obj_get_info_by_name(
      package != nullptr ? package : hwloc_get_root_obj(topology_), "CPUModel");
  return model != nullptr ? model : "unknown";
}

std::string Topology::MachineName() const {
  return fmt::format("{}, {} CPUs", Trim(CpuModel()),
                     hwloc_get_nbobjs_by_type(topology_, HWLOC_OBJ_PU));
}

std::vector<NumaNode> Topology::NumaNodes() const {
  std::vector<NumaNode> nodes;
  hwloc_obj_t node = nullptr;
  while ((node = hwloc_get_next_obj_by_type(topology_, HWLOC_OBJ_NUMANODE, node)) != nullptr) {
    nodes.push_back({static_cast<int>(node->os_index), ToCpus(node->cpuset),
                     node->attr->numanode.local_memory});
  }
  return nodes;
}

CpuSet Topology::CurrentCpus() const {
  const Bitmap mask = ToBitmap({});
  hwloc_const_cpuset_t all = hwloc_topology_get_topology_cpuset(topology_);
  hwloc_get_cpubind(topology_, mask.get(), HWLOC_CPUBIND_THREAD);
  hwloc_bitmap_and(mask.get(), mask.get(), all);
  return ToCpus(hwloc_bitmap_iszero(mask.get()) != 0 ? all : mask.get());
}

int Topology::CountCores(const CpuSet& cpus) const {
  const Bitmap mask = ToBitmap(cpus);
  int cores = 0;
  hwloc_obj_t core = nullptr;
  while ((core = hwloc_get_next_obj_covering_cpuset_by_type(topology_, mask.get(), HWLOC_OBJ_CORE,
                                                            core)) != nullptr) {
    ++cores;
  }
  return cores > 0 ? cores : static_cast<int>(cpus.size());
}

std::vector<CpuSet> Topology::Distribute(const CpuSet& cpus, int parts) const {
  std::vector<CpuSet> sets(parts, cpus);
  hwloc_topology_t subset = nullptr;
  if (hwloc_topology_dup(&subset, topology_) != 0) return sets;
  if (hwloc_topology_restrict(subset, ToBitmap(cpus).get(), 0) == 0) {
    hwloc_obj_t root = hwloc_get_root_obj(subset);
    std::vector<hwloc_cpuset_t> pieces(parts, nullptr);
    hwloc_distrib(subset, &root, 1, pieces.data(), parts, INT_MAX, 0);
    for (int i = 0; i < parts; ++i) {
      const Bitmap piece(pieces[i], &hwloc_bitmap_free);
      if (piece) sets[i] = ToCpus(piece.get());
    }
  }
  hwloc_topology_destroy(subset);
  return sets;
}

void Topology::BindThread(const CpuSet& cpus) const {
  if (hwloc_set_cpubind(topology_, ToBitmap(cpus).get(), HWLOC_CPUBIND_THREAD) != 0) {
    WarnOnce("threads to CPUs");
  }
}

void Topology::BindMemory(std::span<std::byte> memory, const CpuSet& cpus) const {
  if (hwloc_get_nbobjs_by_type(topology_, HWLOC_OBJ_NUMANODE) < 2) return;
  // Without HWLOC_MEMBIND_STRICT this is a preference, so a full node is no failure.
  if (hwloc_set_area_membind(topology_, memory.data(), memory.size(), ToBitmap(cpus).get(),
                             HWLOC_MEMBIND_BIND, 0) != 0) {
    WarnOnce("the heap to its NUMA node");
  }
}

}  // namespace tileweave::internal
