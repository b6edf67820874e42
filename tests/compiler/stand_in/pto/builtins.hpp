// What the device's compiler provides.
#pragma once

#include <cstdint>

#define AICORE
#define __global__
#define __gm__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __ubuf__
#define __biasbuf__
#define __fbuf__

template <int kKind>
struct SixteenBits {
  SixteenBits() = default;
  SixteenBits(float value);
  operator float() const;
  uint16_t bits;
};
using half = SixteenBits<0>;
using bfloat16_t = SixteenBits<1>;
enum class float8_e4m3_t : uint8_t {};
enum class float8_e5m2_t : uint8_t {};
enum class hifloat8_t : uint8_t {};
enum class float8_e8m0_t : uint8_t {};
enum class float4_e1m2x2_t : uint8_t {};
enum class float4_e2m1x2_t : uint8_t {};

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };
enum event_t {
  EVENT_ID0,
  EVENT_ID1,
  EVENT_ID2,
  EVENT_ID3,
  EVENT_ID4,
  EVENT_ID5,
  EVENT_ID6,
  EVENT_ID7
};
enum mem_dsb_t { DSB_ALL, DSB_DDR, DSB_UB };
enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum QuantMode_t {
  NoQuant,
  F322F16,
  F322BF16,
  REQ8,
  VREQ8,
  DEQF16,
  VDEQF16,
  QF322B8_PRE,
  VQF322B8_PRE,
  QF322F16_PRE,
  QF322BF16_PRE,
  QS322BF16_PRE,
  VQS322BF16_PRE,
  QF322HIF8_PRE,
  QF322FP8_PRE
};

void set_flag(pipe_t from, pipe_t to, event_t id);
void wait_flag(pipe_t from, pipe_t to, event_t id);
void pipe_barrier(pipe_t pipe);
void dsb(mem_dsb_t scope);
void dcci(void* address, cache_line_t extent);
void set_mask_norm();
void set_vector_mask(uint64_t high, uint64_t low);
void set_ffts_base_addr(uint64_t address);
void ffts_cross_core_sync(pipe_t pipe, uint64_t message);
#ifdef PTO_NPU_ARCH_A5
void get_buf(pipe_t pipe, uint64_t id, bool mode);
void rls_buf(pipe_t pipe, uint64_t id, bool mode);
void set_intra_block(pipe_t pipe, uint64_t id);
void wait_intra_block(pipe_t pipe, uint64_t id);
void wait_flag_dev(pipe_t pipe, int64_t id);
#else
void wait_flag_dev(int64_t id);
#endif
int64_t get_block_idx();
uint64_t get_ctrl();
void set_ctrl(uint64_t bits);
int64_t get_block_num();
int64_t get_subblockid();
int64_t get_subblockdim();
void trap();

namespace cce {
[[gnu::format(printf, 1, 2)]] void printf(const char* format, ...);
}
