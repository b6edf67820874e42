#include "base/cache_folder.h"

#include <pwd.h>
#include <unistd.h>

#include "base/text.h"

namespace tileweave::internal {

std::filesystem::path CacheFolder() {
  if (const auto chosen = GetEnv("TILEWEAVE_CACHE")) return *chosen;
  if (const auto caches = GetEnv("XDG_CACHE_HOME")) return *caches + "/tileweave";
  if (const auto home = GetEnv("HOME")) return *home + "/.cache/tileweave";
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? std::string(user->pw_dir) + "/.cache/tileweave" : "";
}

}  // namespace tileweave::internal
