# The component `python`: what the package needs in tileweave/_native. The PyTorch adapter is
# installed as source, and compiled on first use against the PyTorch that is there.
set(native tileweave/_native)
set(component COMPONENT python EXCLUDE_FROM_ALL)

install(TARGETS tileweave_bridge_library LIBRARY DESTINATION ${native}/lib ${component})
if(TARGET tileweave_python_launcher)
  install(TARGETS tileweave_python_launcher LIBRARY DESTINATION ${native}/lib ${component})
endif()
install(DIRECTORY src/torch/ DESTINATION ${native}/adapter ${component}
  FILES_MATCHING PATTERN "*.cc" PATTERN "*.h")
install(DIRECTORY include/tileweave DESTINATION ${native}/include ${component})
foreach(header base/borrowed_threads.h base/function_ref.h base/unique_fd.h
    base/hash.h base/kernel_abi.h base/kernel_call.h ops/fused/collective.h runtime/start/meeting_point.h runtime/team/outer_terms.h
    bridge/group.h bridge/operators.h bridge/packed.h bridge/request.h bridge/program.h
    bridge/sampling.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES src/${header} DESTINATION ${native}/include/${folder} ${component})
endforeach()

if(SKBUILD)
  install(TARGETS tileweave_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} ${component})
  if(tileweave_has_mlir)
    install(TARGETS tileweave_compiler tileweave_codegen
      RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} ${component})
  endif()
endif()
