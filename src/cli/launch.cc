#include <unistd.h>

#include "base/check.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/supervisor.h"

namespace tileweave::cli {
namespace {

bool IsExecutable(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

// Looks where execvp will, so that a typing error gives one message and not one per rank.
void CheckProgram(const std::string& program) {
  if (program.find('/') != std::string::npos) {
    internal::Require(IsExecutable(program), "cannot run '{}': it is not an executable file",
                      program);
    return;
  }
  const std::string path = internal::GetEnv("PATH").value_or("/bin:/usr/bin") + ":";
  for (size_t begin = 0, end = 0; (end = path.find(':', begin)) != std::string::npos;
       begin = end + 1) {
    if (IsExecutable(std::filesystem::path(path.substr(begin, end - begin)) / program)) return;
  }
  internal::Throw(ErrorKind::kInvalidArgument, "cannot run '{}': it is not on PATH{}", program,
                  IsExecutable(program) ? fmt::format("; did you mean ./{}?", program) : "");
}

}  // namespace

int Launch(int ranks, const std::vector<std::string>& command) {
  CheckProgram(command[0]);
  std::vector<std::string> words = command;
  std::vector<char*> argv(words.size() + 1, nullptr);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  const auto body = [&](int /*rank*/) -> int {
    execvp(argv[0], argv.data());
    internal::ThrowErrno(fmt::format("cannot run '{}'", command[0]));
  };
  return SuperviseRanks(ranks, body) ? 0 : 1;
}

}  // namespace tileweave::cli
