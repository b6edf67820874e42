#include "base/output_file.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>

#include "base/check.h"
#include "base/text.h"

namespace tileweave::internal {

OutputFile::OutputFile(std::filesystem::path path, size_t bytes)
    : path_(std::move(path)), draft_(path_.string() + ".partial-" + RandomId()) {
  Require(!std::filesystem::is_directory(path_), "cannot write {}: it is a folder", path_.string());
  // A file without a name leaves nothing behind, even after SIGKILL. Not every file system has
  // them.
  const std::filesystem::path folder = std::filesystem::absolute(path_).parent_path();
  fd_ = UniqueFd(open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
  if (!fd_) fd_ = UniqueFd(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!fd_) ThrowErrno("cannot write " + path_.string());
  const int error = bytes == 0 ? 0 : posix_fallocate(fd_.get(), 0, static_cast<off_t>(bytes));
  if (error == 0) return;
  Discard();
  errno = error;
  ThrowErrno(fmt::format("cannot reserve {} bytes for {}", bytes, path_.string()));
}

void OutputFile::Write(size_t offset, const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = pwrite(fd_.get(), static_cast<const char*>(data) + done, bytes - done,
                                 static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) ThrowErrno("cannot write " + path_.string());
    if (count > 0) done += count;
  }
}

void OutputFile::Commit() {
  const std::string self = fmt::format("/proc/self/fd/{}", fd_.get());
  const bool named =
      std::filesystem::exists(draft_) ||
      linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!named || fsync(fd_.get()) != 0 || std::rename(draft_.c_str(), path_.c_str()) != 0) {
    ThrowErrno("cannot write " + path_.string());
  }
  fd_ = {};
}

void OutputFile::Discard() {
  if (fd_) unlink(draft_.c_str());
  fd_ = {};
}

void WriteFile(const std::filesystem::path& path, std::string_view content) {
  OutputFile file(path, content.size());
  file.Write(0, content.data(), content.size());
  file.Commit();
}

}  // namespace tileweave::internal
