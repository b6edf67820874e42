// Stands in for Ascend's runtime in a host program, whose launches then run in the simulator.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <string>

using aclError = int;
using aclrtStream = void*;
enum {
  ACL_SUCCESS,
  ACL_MEM_MALLOC_HUGE_FIRST,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST
};

inline std::map<const void*, size_t> allocated;

inline aclError aclrtMalloc(void** memory, size_t bytes, int = 0) {
  allocated[*memory = std::calloc(bytes, 1)] = bytes;
  return ACL_SUCCESS;
}
inline aclError aclrtMemcpy(void* to, size_t, const void* from, size_t bytes, int) {
  std::memcpy(to, from, bytes);
  return ACL_SUCCESS;
}
inline aclError aclrtMemset(void* to, size_t, int value, size_t bytes) {
  std::memset(to, value, bytes);
  return ACL_SUCCESS;
}
inline const char* aclGetRecentErrMsg() { return ""; }
inline aclError Nothing(...) { return ACL_SUCCESS; }
#define aclrtMallocHost aclrtMalloc
#define aclInit Nothing
#define aclFinalize Nothing
#define aclrtSetDevice Nothing
#define aclrtResetDevice Nothing
#define aclrtCreateStream Nothing
#define aclrtDestroyStream Nothing
#define aclrtSynchronizeStream Nothing
#define aclrtFree Nothing
#define aclrtFreeHost Nothing

#define __global__
#define __gm__
#define TMRGSORT_HPP
using __fp16 = uint16_t;
using half = uint16_t;
using bfloat16_t = uint16_t;
using float8_e4m3_t = uint8_t;
using float8_e5m2_t = uint8_t;
using float8_e8m0_t = uint8_t;
using hifloat8_t = uint8_t;
using float4_e1m2x2_t = uint8_t;
using float4_e2m1x2_t = uint8_t;

// In the place of kernel<<<blocks, ...>>>. $SIMULATE is the command without its arguments.
struct Simulated {
  std::string kernel;
  int blocks;

  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    std::string command =
        "eval \"$SIMULATE\" --kernel " + kernel + " --blocks " + std::to_string(blocks);
    std::map<std::string, const void*> files;
    int position = 0;
    const auto add = [&](auto argument) {
      const std::string index = std::to_string(position++), file = "argument" + index + ".bin";
      if constexpr (std::is_pointer_v<decltype(argument)>) {
        files[file] = argument;
        std::ofstream(file).write(reinterpret_cast<const char*>(argument), allocated.at(argument));
        command += " --arg " + index + "=" + file + " --out " + index + "=" + file;
      } else {
        char text[40];
        std::snprintf(text, sizeof(text), "%.17g", static_cast<double>(argument));
        command += " --arg " + index + "=" + text;
      }
    };
    (add(arguments), ...);
    if (std::system((command + " >>simulated.jsonl").c_str()) < 0) std::abort();
    for (const auto& [file, memory] : files)
      std::ifstream(file).read(static_cast<char*>(const_cast<void*>(memory)), allocated.at(memory));
  }
};
