// Between devices. All staging tiles of a call have one type.
#pragma once

#include "pto/types.hpp"

namespace pto {
namespace comm {

enum class NotifyOp { AtomicAdd, Set };
enum class WaitCmp { EQ, NE, GT, GE, LT, LE };
enum class ReduceOp { Sum, Max, Min };
enum class DmaEngine { SDMA };

template <is::Tensor Member>
struct ParallelGroup {
  static ParallelGroup Create(Member* members, int count, int root);
};

struct AsyncSession {};
struct AsyncEvent {
  bool Wait(const AsyncSession& session) const;
  bool Test(const AsyncSession& session) const;
};
struct SessionLimits {
  uint64_t block_bytes, offset;
  uint32_t queues;
};

#define PTO_STAGED(name, first)                          \
  template <is::Vec T>                                   \
  void name(first& to, is::Tensor auto& data, T& stage); \
  template <is::Vec T>                                   \
  void name(first& to, is::Tensor auto& data, T& ping, T& pong)
PTO_STAGED(TGET, is::Tensor auto);
PTO_STAGED(TBROADCAST, auto);
PTO_STAGED(TSCATTER, auto);
PTO_STAGED(TGATHER, auto);
template <AtomicType, is::Vec T>
void TPUT(is::Tensor auto& dst, is::Tensor auto& src, T& stage);
template <AtomicType, is::Vec T>
void TPUT(is::Tensor auto& dst, is::Tensor auto& src, T& ping, T& pong);
template <is::Vec T>
void TREDUCE(auto& group, is::Tensor auto& dst, T& sum, T& stage, ReduceOp op);
template <is::Vec T>
void TREDUCE(auto& group, is::Tensor auto& dst, T& sum, T& ping, T& pong, ReduceOp op);

void TNOTIFY(is::Tensor auto& signal, int32_t value, NotifyOp op);
void TWAIT(is::Tensor auto& signal, int32_t value, WaitCmp compare);
bool TTEST(is::Tensor auto& signal, int32_t value, WaitCmp compare);

template <DmaEngine>
bool BuildAsyncSession(is::Vec auto& scratch, uint8_t* workspace, AsyncSession& session,
                       uint32_t sync_id, const SessionLimits& limits, uint32_t channels);
template <DmaEngine>
AsyncEvent TPUT_ASYNC(is::Tensor auto& dst, is::Tensor auto& src, const AsyncSession& session);
template <DmaEngine>
AsyncEvent TGET_ASYNC(is::Tensor auto& dst, is::Tensor auto& src, const AsyncSession& session);

}  // namespace comm

struct PrefetchAsyncContext {
  PrefetchAsyncContext();
  explicit PrefetchAsyncContext(uint8_t* workspace);
  comm::AsyncSession session;
};
comm::AsyncEvent TPREFETCH_ASYNC(is::Tensor auto& src, PrefetchAsyncContext& context);

}  // namespace pto
