#include "compiler/cpu/shared_library.h"

#include <lld/Common/Driver.h>

#include "base/check.h"

LLD_HAS_DRIVER(elf)

namespace tileweave::cpu {

void LinkSharedLibrary(const std::filesystem::path& object_path,
                       const std::filesystem::path& library_path) {
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  // Exceptions pass through a kernel, and are unwound by that header. What it calls of the C
  // library is left to the process that loads it.
  const lld::Result result = lld::lldMain({"ld.lld", "-shared", "--eh-frame-hdr", "--threads=1",
                                           "-o", library_path.c_str(), object_path.c_str()},
                                          stream, stream, {{lld::Gnu, &lld::elf::link}});
  internal::Require(result.retCode == 0, "cannot link {}: {}", library_path.string(), messages);
}

}  // namespace tileweave::cpu
