set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir}/pto)

set(generated "")
tileweave_tablegen(dialect.td dialect.h.inc -gen-dialect-decls)
tileweave_tablegen(dialect.td dialect.cc.inc -gen-dialect-defs)
tileweave_tablegen(dialect.td attributes.h.inc -gen-attrdef-decls)
tileweave_tablegen(dialect.td attributes.cc.inc -gen-attrdef-defs)
tileweave_tablegen(dialect.td types.h.inc -gen-typedef-decls)
tileweave_tablegen(dialect.td types.cc.inc -gen-typedef-defs)
tileweave_tablegen(interface.td interfaces.h.inc -gen-op-interface-decls)
tileweave_tablegen(interface.td interfaces.cc.inc -gen-op-interface-defs)

# Each list of files becomes one translation unit, and the three take about as long as each other.
set(op_units "buffer,fifo,scalar,sync" "elementwise,reduce" "comm,convert,matrix,move,rearrange")
set(op_sources "")
set(declarations "")
set(registrations "")
foreach(unit IN LISTS op_units)
  string(REPLACE "," ";" files ${unit})
  list(GET files 0 name)
  set(classes "")
  set(lists "")
  foreach(file IN LISTS files)
    tileweave_tablegen(${file}.td ${file}.h.inc -gen-op-decls)
    tileweave_tablegen(${file}.td ${file}.cc.inc -gen-op-defs)
    foreach(part h cc)
      string(APPEND classes "#define GET_OP_CLASSES\n#include \"pto/${file}.${part}.inc\"\n")
    endforeach()
    string(APPEND lists
      "dialect.registerOps<\n#define GET_OP_LIST\n#include \"pto/${file}.cc.inc\"\n>();\n")
  endforeach()
  configure_file(ir/ops/unit.cc.in ${generated_dir}/${name}_ops.cc)
  list(APPEND op_sources ${generated_dir}/${name}_ops.cc)
  string(APPEND declarations "void Register_${name}(PtoDialect&);\n")
  string(APPEND registrations "Register_${name}(dialect);\n")
endforeach()
file(CONFIGURE OUTPUT ${generated_dir}/register_ops.cc CONTENT "namespace tileweave::pto {
class PtoDialect;\n${declarations}void RegisterOps(PtoDialect& dialect) {\n${registrations}}\n}\n")
add_custom_target(pto_generated DEPENDS ${generated})

add_library(pto_ops OBJECT ${op_sources} ${generated_dir}/register_ops.cc)
set_target_properties(pto_ops PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(pto_ops PRIVATE -O0 -w)

tileweave_add_layer(compiler/support SOURCES support.cc USES base LIBRARIES mlir)
# MLIR's templates take twice as long at -O3, for no gain.
target_compile_options(tileweave_compiler_support PUBLIC -O1)

tileweave_add_layer(compiler/ir
  SOURCES
    amount.cc attributes.cc check_global.cc check_move.cc check_numbers.cc check_vector.cc
    constants.cc dialect.cc effects.cc facts.cc fifo.cc footprint.cc import/other_spellings.cc
    import/subsets.cc import/upgrade_memrefs.cc instruction.cc instruction_syntax.cc program.cc register_types.cc rules.cc shapes.cc
    syntax.cc tile_format.cc types.cc verify.cc verify_fifo.cc verify_handles.cc
  USES compiler_support)
target_include_directories(tileweave_compiler_ir SYSTEM PUBLIC ${generated_dir})
target_sources(tileweave_compiler_ir PRIVATE $<TARGET_OBJECTS:pto_ops>)
target_include_directories(pto_ops PRIVATE
  $<TARGET_PROPERTY:tileweave_compiler_ir,INTERFACE_INCLUDE_DIRECTORIES>)
add_dependencies(pto_ops pto_generated)
add_dependencies(tileweave_compiler_ir pto_generated)

tileweave_add_layer(compiler/vpto
  SOURCES record.cc records.cc rules_transfer.cc rules_vector.cc syntax.cc verify.cc
  USES compiler_ir)
tileweave_add_layer(compiler/passes
  SOURCES
    block_sync.cc check_flags.cc escaping_tiles.cc event_ids.cc fence_notifies.cc index_analysis.cc
    core_view.cc flow_graph.cc one_to_one.cc own_sync.cc
    insert_sync.cc liveness.cc places.cc plan_memory.cc structure_control_flow.cc sync_writer.cc
    await_copies.cc later_reads.cc library_needs.cc refresh_scalars.cc
  USES compiler_ir)

tileweave_add_layer(compiler/to_vpto
  SOURCES
    dependences.cc loops.cc places.cc schedule.cc simplify.cc stages.cc tiles.cc vmi.cc vmi_lanes.cc
    vmi_memory.cc writer.cc
  USES compiler_vpto compute)
tileweave_add_layer(compiler/ascend
  SOURCES
    cpp_text.cc emit.cc emit_arithmetic.cc emit_control.cc emit_handles.cc emit_instruction.cc
    emit_stand_ins.cc emit_sync.cc
  USES compiler_ir)

# It does not use the passes, so that it checks them.
tileweave_add_layer(compiler/sim
  SOURCES
    access.cc arguments.cc clock.cc cross_core.cc execute.cc execute_move.cc execute_rearrange.cc
    execute_vector.cc fifo_ops.cc findings.cc handles.cc interpret.cc launch.cc leftovers.cc
    memory.cc npy.cc pipes.cc remote.cc schedule.cc shadow.cc signal_log.cc signal_ops.cc
    simulate.cc tags.cc timeline.cc blank_tiles.cc decided.cc
    library_facts.cc variation.cc
    vpto/cube.cc vpto/lanes.cc vpto/loads.cc vpto/transfers.cc vpto/unit.cc
  USES compiler_vpto compute)
# These are where the time goes. The later flag wins.
set_source_files_properties(sim/memory.cc sim/shadow.cc sim/tags.cc PROPERTIES COMPILE_OPTIONS -O3)

# A back end of the kernel language is a layer that uses this one.
file(MAKE_DIRECTORY ${generated_dir}/tile)
set(generated "")
foreach(part dialect:dialect types:typedef ops:op)
  string(REPLACE ":" ";" part ${part})
  list(GET part 0 file)
  list(GET part 1 kind)
  tileweave_tablegen(../../tile/tile.td ../tile/${file}.h.inc -gen-${kind}-decls)
  tileweave_tablegen(../../tile/tile.td ../tile/${file}.cc.inc -gen-${kind}-defs)
endforeach()
add_custom_target(tile_generated DEPENDS ${generated})
tileweave_add_layer(compiler/tile
  SOURCES code.cc control.cc dialect.cc doubles.cc expand_math.cc rewrites.cc
  USES compiler_support)
target_include_directories(tileweave_compiler_tile SYSTEM PUBLIC ${generated_dir})
configure_file(tile/ops.cc.in ${generated_dir}/tile_ops.cc COPYONLY)
add_library(tile_ops OBJECT ${generated_dir}/tile_ops.cc)
set_target_properties(tile_ops PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(tile_ops PRIVATE -O0 -w)
target_include_directories(tile_ops PRIVATE
  $<TARGET_PROPERTY:tileweave_compiler_tile,INTERFACE_INCLUDE_DIRECTORIES>)
target_sources(tileweave_compiler_tile PRIVATE $<TARGET_OBJECTS:tile_ops>)
add_dependencies(tile_ops tile_generated)
add_dependencies(tileweave_compiler_tile tile_generated)

tileweave_add_layer(compiler/to_pto
  SOURCES
    bodies.cc instructions.cc lowering.cc meetings.cc placement.cc prepare.cc products.cc
    rearrange.cc split.cc to_pto.cc transfers.cc vector_unit.cc
  USES compiler_tile compiler_ir)

tileweave_add_layer(compiler/from_pto
  SOURCES compute.cc handles.cc memory.cc numbers.cc program.cc
  USES compiler_tile compiler_ir compute)
tileweave_add_layer(compiler/to_linalg SOURCES to_linalg.cc USES compiler_tile)

# The files that are the same in every test case become strings.
set(embedded "")
foreach(name CMakeLists.txt.in compare.py generate.py main.cpp run.sh stdfloat)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS testcase/files/${name})
  file(READ testcase/files/${name} content)
  string(REGEX REPLACE "[.]in$" "" name ${name})
  string(APPEND embedded "{\"${name}\", R\"file(${content})file\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${generated_dir}/testcase_files.h @ONLY
  CONTENT "constexpr std::pair<const char*, const char*> kTestcaseFiles[] = {\n@embedded@};\n")
tileweave_add_layer(compiler/testcase SOURCES sample.cc testcase.cc USES compiler_ascend compiler_sim)

tileweave_add_layer(compiler/driver
  SOURCES
    compile.cc diagnostics.cc launch_flags.cc lift.cc limits.cc lower.cc pipeline.cc sim.cc
    source.cc tree.cc
  USES
    compiler_from_pto compiler_passes compiler_testcase compiler_to_linalg compiler_to_pto
    compiler_to_vpto)

# `tileweave compile` and `sim` run this, so that no other process holds LLVM.
add_executable(tileweave_compiler driver/main.cc)
set_target_properties(tileweave_compiler PROPERTIES OUTPUT_NAME tileweave-compiler)
target_link_libraries(tileweave_compiler PRIVATE tileweave_compiler_driver)
# Most of the start-up would otherwise go to relocations.
target_link_options(tileweave_compiler PRIVATE -no-pie)
add_dependencies(tileweave_command tileweave_compiler)

add_executable(tileweave_opt driver/opt.cc)
set_target_properties(tileweave_opt PROPERTIES OUTPUT_NAME tileweave-opt)
target_link_libraries(tileweave_opt PRIVATE tileweave_compiler_passes tileweave_compiler_to_pto)

tileweave_add_layer(compiler/cpu
  SOURCES frame.cc lanes.cc lower_loops.cc lower_memory.cc object_file.cc plan.cc shared_library.cc
  USES compiler_tile)

add_executable(tileweave_codegen driver/codegen.cc driver/native.cc)
set_target_properties(tileweave_codegen PROPERTIES OUTPUT_NAME tileweave-codegen
  INSTALL_RPATH_USE_LINK_PATH ON)
# LLVM comes first, so that nothing is taken from the archives that it has too.
target_link_libraries(tileweave_codegen PRIVATE
  ${llvm_library} tileweave_compiler_cpu ${lld_archives} tileweave_compiler_driver tileweave_launch)
add_dependencies(tileweave_command tileweave_codegen)
