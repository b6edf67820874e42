#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/unique_fd.h"

namespace tileweave::internal {

// A key-value store that all ranks can reach. It may still hold what earlier jobs wrote.
class Directory {
 public:
  virtual ~Directory() = default;

  virtual void Set(const std::string& key, const std::string& value) = 0;
  virtual std::optional<std::string> TryGet(const std::string& key) = 0;

  // A host that all ranks can reach, which shows the network to use.
  virtual std::string host() const = 0;
};

// Where rank 0 waits for the others. Nothing here waits.
class MeetingPoint {
 public:
  virtual ~MeetingPoint() = default;

  // For messages.
  virtual std::string url() const = 0;

  // Rank 0 turns away a process with another. The others know it once they have connected.
  virtual std::string job_id() const = 0;

  // For rank 0. Unix sockets of other users are dropped.
  virtual void Open() = 0;
  virtual UniqueFd TryAccept();
  std::span<const UniqueFd> listeners() const { return listeners_; }
  void Close() { listeners_.clear(); }

  // For the others. On failure, returns no descriptor and sets `why`.
  virtual UniqueFd TryConnect(std::string& why) = 0;

 protected:
  void AddListener(UniqueFd listener) { listeners_.push_back(std::move(listener)); }

 private:
  std::vector<UniqueFd> listeners_;
};

std::unique_ptr<MeetingPoint> FixedMeetingPoint(const std::string& url, std::string job_id);

// Rank 0 publishes a random name, and listens on a Unix socket of that name. It opens a TCP port as
// well only if some rank reports that it cannot reach that socket. A name left by an earlier job
// leads nowhere, so the others just look again.
std::unique_ptr<MeetingPoint> PublishedMeetingPoint(Directory& directory);

}  // namespace tileweave::internal
