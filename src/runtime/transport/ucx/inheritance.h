#pragma once

namespace tileweave::internal {

// Keeps the sockets that an epoll descriptor watches, directly or through others, out of child
// processes. UCX lets them be inherited, so a data loader would hide its killed parent's death.
void KeepSocketsFromChildren(int epoll);

}  // namespace tileweave::internal
