find_package(Threads REQUIRED)

# Finds a library that is used as headers only. It gets an include folder of its own, which keeps
# the host's other headers away from a cross compiler.
function(tileweave_find_headers target header package)
  find_path(${target}_INCLUDE_DIR ${header} PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
  if(NOT ${target}_INCLUDE_DIR)
    message(FATAL_ERROR "${header} was not found. Install ${package}, or run scripts/setup.")
  endif()
  cmake_path(GET header PARENT_PATH folder)
  set(root ${PROJECT_BINARY_DIR}/headers/${folder})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${${target}_INCLUDE_DIR}/${folder} ${root}/${folder} SYMBOLIC)
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${root})
endfunction()

tileweave_find_headers(highway_headers hwy/highway.h libhwy-dev)
tileweave_find_headers(json_headers nlohmann/json.hpp nlohmann-json3-dev)

if(TILEWEAVE_COMPUTE_ONLY)
  # Slower to compile, but needs no library for the target.
  tileweave_find_headers(fmt_headers fmt/core.h libfmt-dev)
  target_compile_definitions(fmt_headers INTERFACE FMT_HEADER_ONLY)
  add_library(fmt::fmt ALIAS fmt_headers)
else()
  find_package(fmt 8 REQUIRED)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.0)
  # Only its headers: the library is loaded when a job spans hosts.
  pkg_check_modules(ucx ucx>=1.13)
  if(NOT ucx_FOUND AND TILEWEAVE_BUILD_TESTS)
    message(FATAL_ERROR "UCX was not found. Install libucx-dev, or run scripts/setup.")
  endif()
  find_package(CLI11 2.1 REQUIRED)
endif()
