#pragma once

#include <functional>
#include <memory>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "collectives.h"
#include "group.h"
#include "tensors.h"

namespace tileweave::adapter {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// Unless `async`, the call has ended on return.
WorkPtr StartCollective(const std::shared_ptr<Group>& group, c10d::OpType type, Plan plan,
                        bool async, bridge::Timeout timeout);

// For a send or a receive. A receive's `target` is written back once the message is there.
WorkPtr TrackTransfer(const std::shared_ptr<Group>& group, c10d::OpType type,
                      std::shared_ptr<bridge::Request> request, const at::Tensor& tensor,
                      std::shared_ptr<const Staged> target);

// PyTorch writes "none" as zero or a negative time.
bridge::Timeout ToTimeout(std::chrono::milliseconds timeout);

}  // namespace tileweave::adapter
