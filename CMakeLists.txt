cmake_minimum_required(VERSION 3.22)
project(tileweave VERSION 0.1.0 LANGUAGES CXX)

option(TILEWEAVE_BUILD_TESTS "Build the tests" OFF)
option(TILEWEAVE_BUILD_BENCH "Build the comparisons with Open MPI, BLAS and oneDNN" OFF)
option(TILEWEAVE_COMPUTE_ONLY "Build only the compute layer, which needs only headers" OFF)
option(TILEWEAVE_WERROR "Treat warnings as errors" OFF)
set(TILEWEAVE_SANITIZE "" CACHE STRING "The value of -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)

if(TILEWEAVE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TILEWEAVE_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(NOT TILEWEAVE_COMPUTE_ONLY)
  include(cmake/Install.cmake)
endif()
