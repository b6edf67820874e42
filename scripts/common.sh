# Shared by the scripts, which source it. Leaves them in the project's root.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Importing PyTorch without cached bytecode takes several times as long.
unset PYTHONDONTWRITEBYTECODE

# shellcheck disable=SC2034
compiler_packages=(libmlir-19-dev mlir-19-tools llvm-19-dev liblld-19-dev)

say() { printf '==> %s\n' "$*"; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Installs those of the given Debian packages that are missing.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is no Debian or Ubuntu system, so nothing is installed. Needed are: $*"
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "without root or sudo, cannot install: ${missing[*]}"
    sudo=(sudo)
  fi
  say "Installing with ${sudo[*]:+sudo }apt-get: ${missing[*]}"
  "${sudo[@]}" apt-get update -qq || say "Could not update every package list; going on"
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs what the library and the command need, and any further packages given.
install_core_packages() {
  install_packages g++ cmake ninja-build pkg-config libcli11-dev libfmt-dev libhwloc-dev \
    libhwy-dev nlohmann-json3-dev "$@"
}

# Configures and builds a CMake preset. Further arguments go to the build.
build() {
  local preset=$1
  shift
  say "Building in build/$preset"
  # Depend mode spares a cold build the second run of the preprocessor.
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER-ccache} CCACHE_DEPEND=1
  fi
  cmake --preset "$preset" --log-level=WARNING >/dev/null
  if [[ -t 1 ]]; then
    cmake --build --preset "$preset" "$@"
  else
    cmake --build --preset "$preset" "$@" | { grep -v '^\[[0-9]*/[0-9]*\] ' || true; }
  fi
}

# Makes a Python environment that has the given requirements, and imports this checkout's package.
make_environment() {
  local folder=$1 requirements=$2 site_packages
  if ! cmp -s "$requirements" "$folder/requirements.txt"; then
    say "Installing into $folder: $(grep -v '^#' "$requirements" | xargs)"
    python3 -m venv "$folder"
    # uv installs PyTorch in a tenth of pip's time. It is told of an index that pip was set to use.
    "$folder/bin/python" -m pip install --quiet uv
    local index=${PIP_INDEX_URL:-$("$folder/bin/pip" config get global.index-url 2>/dev/null)}
    "$folder/bin/uv" pip install --quiet --system-certs --python "$folder/bin/python" \
      ${index:+--default-index "$index"} -r "$requirements"
    cp "$requirements" "$folder/requirements.txt"
  fi
  site_packages=$("$folder/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  echo "$PWD/python" >"$site_packages/tileweave.pth"
  # The entry point of pyproject.toml, as a wheel would install it.
  mkdir -p "$site_packages/tileweave.egg-info"
  printf 'Name: tileweave\nVersion: 0\n' >"$site_packages/tileweave.egg-info/PKG-INFO"
  sed -n 's/^entry-points\."\(.*\)"\.\(.*\) = "\(.*\)"$/[\1]\n\2 = \3/p' pyproject.toml \
    >"$site_packages/tileweave.egg-info/entry_points.txt"
}
