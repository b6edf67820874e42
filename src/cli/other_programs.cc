#include <unistd.h>

#include <filesystem>
#include <vector>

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

void BecomeWorkflow(int argc, char** argv) {
  // In an environment of Python's, that is the one that has the package.
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("python3");
  const char* chosen = std::getenv("TILEWEAVE_PYTHON");
  const std::string python = chosen != nullptr                 ? chosen
                             : std::filesystem::exists(beside) ? beside.string()
                                                               : "python3";
  // With -m, a file in the current folder could take the place of a module.
  std::vector<const char*> words = {python.c_str(), "-c",
                                    "import sys; sys.path[:] = filter(None, sys.path); from "
                                    "tileweave.workflow._command import main; sys.exit(main())"};
  words.insert(words.end(), argv + 2, argv + argc + 1);
  execvp(python.c_str(), const_cast<char**>(words.data()));
  internal::ThrowErrno("cannot run " + python + ", which TILEWEAVE_PYTHON can replace");
}

}  // namespace tileweave::cli
