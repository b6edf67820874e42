if(CMAKE_CROSSCOMPILING)
  # Debian's googletest package holds the sources.
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

add_custom_target(test_programs)

function(tileweave_add_test_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gtest_main)
  add_dependencies(test_programs ${name})
endfunction()

add_library(test_matrices STATIC support/quantized_matrix.cc support/test_matrix.cc)
target_include_directories(test_matrices PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_matrices PUBLIC tileweave_compute GTest::gmock)
# Tests are not timed, and their macros are slow to optimise. References are worth it.
add_compile_options(-O1)

tileweave_add_test_program(compute_test
  SOURCES
    base/matrix_checks_test.cc base/text_test.cc
    compute/codec_test.cc compute/convert_test.cc compute/formats_test.cc compute/gemm_test.cc
    compute/matmul_test.cc compute/quantized_matmul_test.cc compute/reduce_test.cc
  LIBRARIES test_matrices)

# Once for each instruction set. A run is skipped if this CPU lacks the instructions.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set(isas i8mm dotprod neon scalar)
else()
  set(isas avx512bf16 avx512vnni avx512 avxvnni avx2 sse4 scalar)
endif()
foreach(isa IN LISTS isas)
  add_test(NAME compute.${isa} COMMAND compute_test)
  set_tests_properties(compute.${isa} PROPERTIES ENVIRONMENT TILEWEAVE_ISA=${isa} SKIP_RETURN_CODE 77)
endforeach()

if(TILEWEAVE_COMPUTE_ONLY)
  return()
endif()

add_library(test_ranks STATIC
  support/collective_checks.cc support/delaying_transport.cc support/fused_checks.cc
  support/processes.cc support/ranks.cc support/seccomp.cc)
target_link_libraries(test_ranks PUBLIC test_matrices tileweave_ops)

tileweave_add_test_program(runtime_test
  SOURCES
    runtime/available_memory_test.cc runtime/callers_test.cc runtime/cgroups_test.cc
    runtime/conformance_test.cc runtime/placement_test.cc
    runtime/settings_test.cc runtime/startup_test.cc runtime/team_test.cc
    runtime/thread_pool_test.cc runtime/timeline_test.cc runtime/tuning_test.cc
    runtime/wire_test.cc runtime/connections_test.cc
  LIBRARIES test_ranks)
tileweave_add_test_program(ops_test
  SOURCES
    ops/agreement_test.cc ops/collectives_test.cc ops/failure_test.cc ops/fused_test.cc
    ops/moe_test.cc ops/network_test.cc ops/quantized_fused_test.cc ops/schedules_test.cc
    ops/stress_test.cc
  LIBRARIES test_ranks)
tileweave_add_test_program(bridge_test
  SOURCES bridge/call_queue_test.cc bridge/mailroom_test.cc
  LIBRARIES test_ranks tileweave_bridge)
tileweave_add_test_program(cli_test
  SOURCES cli/reference_test.cc cli/shapes_file_test.cc
  LIBRARIES test_matrices tileweave_cli)

include(GoogleTest)
# These have short deadlines, which another test's dozens of ranks could make them miss.
set(timed "Failure.*:Startup.*:Crowding.*:*.AWaitThatNobodyEnds*")
foreach(program runtime_test ops_test bridge_test cli_test)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "-${timed}")
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "${timed}"
    PROPERTIES RUN_SERIAL TRUE)
endforeach()

if(TARGET tileweave_opt)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME compiler.lit
    COMMAND Python::Interpreter ${TILEWEAVE_MLIR_ROOT}/build/utils/lit/lit.py --verbose --succinct
      -Dbuild=${PROJECT_BINARY_DIR} -Dtools=${TILEWEAVE_MLIR_ROOT}/bin
      ${CMAKE_CURRENT_SOURCE_DIR}/compiler/lit)
endif()
