#include <unistd.h>

#include <filesystem>

#include "base/check.h"
#include "cli/commands.h"

namespace tileweave::cli {

void BecomeCompiler(char** argv) {
  const std::filesystem::path program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("tileweave-compiler");
  internal::Require(std::filesystem::exists(program),
                    "this Tileweave was built without its compiler, which needs MLIR 19. Install "
                    "libmlir-19-dev, mlir-19-tools and llvm-19-dev, and then run scripts/setup or "
                    "pip install again");
  // The simulator's arrays then lie on huge pages, if the system and its C library allow.
  if (std::string_view(argv[1]) == "sim") setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 0);
  execv(program.c_str(), argv);
  internal::ThrowErrno("cannot run " + program.string());
}

}  // namespace tileweave::cli
