// The process behind `tileweave compile` and `tileweave sim`. Exit status: 0 success; 1 rejected
// input, or a finding; 2 wrong usage.
#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "compiler/driver/commands.h"
#include "compiler/driver/pipeline.h"

namespace tileweave::pto {
namespace {

// Says that a crash is ours, and then lets it happen.
void ReportCrash(int) {
  constexpr std::string_view kMessage =
      "tileweave: internal error: the compiler crashed. Please report this, with the input.\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
}

int Main(ArrayRef<const char*> arguments) {
  struct sigaction action = {};
  action.sa_handler = ReportCrash;
  action.sa_flags = SA_RESETHAND;
  for (const int signal_number : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE})
    sigaction(signal_number, &action, nullptr);
  const StringRef command = arguments.empty() ? "" : arguments[0];
  // The simulator takes and frees tile-sized buffers all the time, which must not cost page faults.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  if (command == "compile") return CompileCommand(arguments.drop_front());
  if (command == "ptoas") return PtoasCommand(arguments.drop_front());
  if (command == "sim") return SimCommand(arguments.drop_front());
  if (command == "lower") return LowerCommand(arguments.drop_front());
  throw UsageError("this program is run by `tileweave compile` and `tileweave sim`");
}

}  // namespace
}  // namespace tileweave::pto

int main(int argc, char** argv) {
  try {
    return tileweave::pto::Main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    return tileweave::pto::ExitStatusOf(error);
  }
}
