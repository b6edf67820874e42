#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <vector>

#include "base/check.h"
#include "cli/commands.h"

namespace tileweave::cli {

void BecomeCompiler(char** argv) {
  const std::filesystem::path program =
      std::filesystem::read_symlink("/proc/self/exe")
          .replace_filename(std::string_view(argv[1]) == "run" ? "tileweave-codegen"
                                                               : "tileweave-compiler");
  internal::Require(std::filesystem::exists(program),
                    "this Tileweave was built without its compiler, which needs MLIR 19. Install "
                    "libmlir-19-dev, mlir-19-tools, llvm-19-dev and liblld-19-dev, and then run "
                    "scripts/setup or "
                    "pip install again");
  // The simulator's arrays then lie on huge pages, if the system and its C library allow.
  if (std::string_view(argv[1]) == "sim") setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 0);
  execv(program.c_str(), argv);
  internal::ThrowErrno("cannot run " + program.string());
}

void BecomePython(const std::string& module, const std::vector<std::string>& arguments) {
  // In an environment of Python's, that is the one that has the package. A self-contained wheel
  // keeps this program elsewhere, and runs it under the name of a script in that environment.
  std::filesystem::path own = std::filesystem::read_symlink("/proc/self/exe");
  if (own.parent_path().filename() == "tileweave.scripts")
    own = std::filesystem::weakly_canonical(program_invocation_name);
  const std::filesystem::path beside = own.replace_filename("python3");
  const char* chosen = std::getenv("TILEWEAVE_PYTHON");
  const std::string python = chosen != nullptr                 ? chosen
                             : std::filesystem::exists(beside) ? beside.string()
                                                               : "python3";
  // With -m, a file in the current folder could take the place of a module.
  const std::string code = "import sys; sys.path[:] = filter(None, sys.path); from " + module +
                           " import main; sys.exit(main())";
  std::vector<const char*> words = {python.c_str(), "-c", code.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execvp(python.c_str(), const_cast<char**>(words.data()));
  internal::ThrowErrno("cannot run " + python + ", which TILEWEAVE_PYTHON can replace");
}

}  // namespace tileweave::cli
