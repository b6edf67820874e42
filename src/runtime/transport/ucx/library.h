#pragma once

#include <ucp/api/ucp.h>

namespace tileweave::internal {

// clang-format off
#define TILEWEAVE_UCX_FUNCTIONS(X) \
  X(ucp_am_recv_data_nbx) X(ucp_am_send_nbx) X(ucp_cleanup) \
  X(ucp_config_modify) X(ucp_config_read) X(ucp_config_release) \
  X(ucp_ep_close_nbx) X(ucp_ep_create) X(ucp_get_version_string) \
  X(ucp_init_version) X(ucp_request_check_status) X(ucp_request_free) \
  X(ucp_worker_arm) X(ucp_worker_create) X(ucp_worker_destroy) \
  X(ucp_worker_get_address) X(ucp_worker_get_efd) X(ucp_worker_progress) \
  X(ucp_worker_release_address) X(ucp_worker_set_am_recv_handler) X(ucs_status_string)
// clang-format on

struct UcxLibrary {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define TILEWEAVE_DECLARE(name) decltype(&::name) name;
  TILEWEAVE_UCX_FUNCTIONS(TILEWEAVE_DECLARE)
#undef TILEWEAVE_DECLARE
};

// Loads the library on the first call. Throws kSystem.
const UcxLibrary& Ucx();

}  // namespace tileweave::internal
