#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace tileweave::cli {

// Says on stderr what a run is doing, but only when it has printed nothing for a while: on a
// terminal as a line that is rewritten, and otherwise as a line every few seconds.
class Progress {
 public:
  explicit Progress(bool enabled);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Set(std::string activity);

  // Prints a line of results on stdout.
  void Print(const std::string& line);

 private:
  void Tick();
  void Erase();

  bool enabled_;
  bool terminal_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::string activity_;
  int quiet_seconds_ = 0;
  int total_seconds_ = 0;
  bool shown_ = false;
  bool done_ = false;
  std::thread thread_;
};

}  // namespace tileweave::cli
