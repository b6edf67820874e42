tileweave_add_layer(base
  SOURCES
    buffer.cc cache_folder.cc check.cc dtype.cc format.cc matrix_checks.cc output_file.cc text.cc
    trace_events.cc
  LIBRARIES fmt::fmt Threads::Threads)
target_link_libraries(tileweave_base PRIVATE json_headers)

# Highway includes each of these again for every instruction set.
set(kernels kernels/integer_kernels.cc kernels/codec_kernels.cc kernels/exact_kernels.cc
  kernels/gemm_kernels.cc kernels/sliver_kernels.cc kernels/vector_kernels.cc
  kernels/weight_kernels.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  list(APPEND kernels kernels/arm/dot.cc)
else()
  list(APPEND kernels kernels/x86/vnni.cc)
endif()
list(TRANSFORM kernels PREPEND compute/ OUTPUT_VARIABLE kernel_paths)
set_source_files_properties(${kernel_paths} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

tileweave_add_layer(compute
  SOURCES
    ${kernels} formats/quantize.cc formats/rows.cc formats/search.cc
    convert.cc exact_tile.cc gemm.cc integer_tile.cc isa.cc matmul.cc microkernels.cc panel_tile.cc
    quantized_weight.cc reduce.cc scalar_functions.cc strided_copy.cc tile.cc tile_math.cc tile_numbers.cc
    weight.cc
  USES base)
target_link_libraries(tileweave_compute PRIVATE highway_headers)
target_compile_options(tileweave_compute PRIVATE -fopenmp-simd)

if(TILEWEAVE_COMPUTE_ONLY)
  return()
endif()

if(ucx_FOUND)
  set(ucx_wire transport/ucx/library.cc transport/ucx/ucx_wire.cc)
else()
  set(ucx_wire transport/ucx/absent.cc)
endif()

tileweave_add_layer(runtime
  SOURCES
    job/heap_allocator.cc job/job.cc job/notice_board.cc job/timeline.cc job/trace.cc job/tuning.cc
    machine/available_memory.cc machine/cgroups.cc machine/placement.cc machine/topology.cc
    runtime.cc symmetric.cc team.cc
    start/connect.cc start/frame_stream.cc start/launcher_env.cc start/measure_link.cc
    start/meeting_point.cc start/rendezvous.cc start/settings.cc start/socket.cc
    team/allocate.cc team/call.cc team/callers.cc team/channels.cc team/carrier.cc team/exchange.cc
    team/hosts.cc team/region.cc team/team_state.cc
    threads/brief_wait.cc threads/crew.cc threads/thread_list.cc threads/thread_pool.cc
    transport/mail.cc transport/network/network_transport.cc transport/network/peers.cc
    transport/network/progress_thread.cc transport/network/route.cc
    transport/shm/attach.cc transport/shm/segment.cc transport/shm/shm_transport.cc
    transport/tcp/page_pipe.cc transport/tcp/private_socket.cc transport/tcp/reader.cc
    transport/tcp/switchboard.cc transport/tcp/tcp_wire.cc transport/tcp/writer.cc
    ${ucx_wire}
  USES base)
target_link_libraries(tileweave_runtime PRIVATE PkgConfig::hwloc ${CMAKE_DL_LIBS})
target_include_directories(tileweave_runtime SYSTEM PRIVATE ${ucx_INCLUDE_DIRS})

tileweave_add_layer(ops
  SOURCES
    arguments.cc cache_aware_copies.cc
    collectives/all_to_all_v.cc collectives/copy_collectives.cc collectives/point_to_point.cc
    collectives/quantized_collectives.cc collectives/reductions.cc
    fused/allgather_matmul.cc fused/alltoall_matmul.cc fused/cost_model.cc fused/fused_call.cc
    fused/matmul_allreduce.cc fused/matmul_reduce_scatter.cc fused/partial_sums.cc
    fused/gather_across_hosts.cc fused/row_stack.cc fused/sums_across_hosts.cc
    moe/batches.cc moe/expert_pass.cc moe/journeys.cc moe/operators.cc moe/routing.cc
    parts/counted_exchange.cc parts/part_exchange.cc
    rounds/direct_copy.cc rounds/stream.cc
    schedules/copies.cc schedules/execute.cc schedules/pipeline.cc schedules/planner.cc
    schedules/sums.cc
  USES runtime compute)

tileweave_add_layer(launch
  SOURCES
    grid.cc kernel_job.cc launch.cc phases.cc tile_copies.cc tile_products.cc tile_updates.cc
  USES runtime compute)

set(core_objects $<TARGET_OBJECTS:tileweave_launch>
  $<TARGET_OBJECTS:tileweave_base> $<TARGET_OBJECTS:tileweave_compute>
  $<TARGET_OBJECTS:tileweave_runtime> $<TARGET_OBJECTS:tileweave_ops>)
set(core_libraries fmt::fmt PkgConfig::hwloc Threads::Threads ${CMAKE_DL_LIBS})

# The library that users link: those layers, with only the public API exported.
add_library(tileweave SHARED ${core_objects})
add_library(tileweave::tileweave ALIAS tileweave)
# Sources stay compatible between releases, but option structs grow, so binaries do not.
set_target_properties(tileweave PROPERTIES VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_features(tileweave PUBLIC cxx_std_20)
target_include_directories(tileweave PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tileweave PRIVATE $<BUILD_INTERFACE:tileweave_options> ${core_libraries})

tileweave_add_layer(bridge
  SOURCES
    call_queue.cc callback_order.cc entry_points.cc group.cc helper_thread.cc mailroom.cc
    operators.cc packed.cc program.cc sampling.cc
  USES ops launch)

# What the PyTorch adapter links, and compiled kernels call. It is private to the Python package.
add_library(tileweave_bridge_library SHARED ${core_objects} $<TARGET_OBJECTS:tileweave_bridge>)
set_target_properties(tileweave_bridge_library PROPERTIES OUTPUT_NAME tileweave_bridge
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(tileweave_bridge_library PRIVATE tileweave_options ${core_libraries})

# What launches kernels from Python, of any version from 3.10 on.
if(SKBUILD OR tileweave_has_mlir)
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
endif()
if(Python_Development.Module_FOUND)
  add_library(tileweave_python_launcher MODULE python/launcher.cc)
  set_target_properties(tileweave_python_launcher PROPERTIES OUTPUT_NAME _launcher PREFIX ""
    SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH $ORIGIN)
  target_compile_definitions(tileweave_python_launcher PRIVATE Py_LIMITED_API=0x030A0000)
  target_include_directories(tileweave_python_launcher PRIVATE ${PROJECT_BINARY_DIR}/layers/base)
  target_link_libraries(tileweave_python_launcher PRIVATE
    tileweave_options tileweave_bridge_library Python::Module)
endif()

tileweave_add_layer(cli
  SOURCES
    band.cc bench.cc chat.cc collective_cases.cc other_programs.cc csv.cc fused_fixture.cc info.cc ranks_info.cc
    inputs.cc job_flags.cc launch.cc moe_fixture.cc progress.cc reference.cc run.cc shapes_file.cc
    supervisor.cc timing.cc tune.cc workload.cc
  USES ops
  LIBRARIES json_headers)

add_executable(tileweave_command cli/main.cc)
set_target_properties(tileweave_command PROPERTIES OUTPUT_NAME tileweave)
target_link_libraries(tileweave_command PRIVATE tileweave_cli CLI11::CLI11)
# Nearly all of this file is the argument parser, and optimising that only slows the build.
target_compile_options(tileweave_command PRIVATE -O0)

if(tileweave_has_mlir)
  add_subdirectory(compiler)
endif()
