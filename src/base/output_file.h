#pragma once

#include <cstddef>
#include <filesystem>

#include <string_view>
#include "base/unique_fd.h"

namespace tileweave::internal {

// A file that appears whole or not at all. Forked processes may write parts of it.
class OutputFile {
 public:
  // Reserves the space, so that a full disk is found before any work is done.
  OutputFile(std::filesystem::path path, size_t bytes);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() { Discard(); }

  void Write(size_t offset, const void* data, size_t bytes) const;

  // Replaces whatever was at the path.
  void Commit();
  void Discard();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  UniqueFd fd_;
};

void WriteFile(const std::filesystem::path& path, std::string_view content);

}  // namespace tileweave::internal
