#pragma once

#include <functional>

namespace tileweave::cli {

enum class Interrupt : bool { kEndsAll, kLeftToRanks };

// Forks `ranks` processes, which find their job in the environment and exit with what `body`
// returns. If one fails, says so on stderr and ends the rest, with all that they have started.
// Returns whether all succeeded. The caller must have only one thread.
//
// SIGINT, SIGTERM and SIGHUP are passed on. Once the ranks are gone, `on_signal` runs and the
// signal ends this process too. A SIGINT that is left to the ranks does so only if it kills one.
bool SuperviseRanks(int ranks, const std::function<int(int rank)>& body,
                    const std::function<void()>& on_signal = nullptr,
                    Interrupt interrupt = Interrupt::kEndsAll);

}  // namespace tileweave::cli
