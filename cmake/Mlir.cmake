# Finds MLIR 19, and sets tileweave_has_mlir. Its CMake package is not used, since that links the
# shared libraries, which take longer to load than most kernels take to compile.
set(tileweave_has_mlir OFF)
if(NOT TILEWEAVE_COMPILER OR TILEWEAVE_COMPUTE_ONLY)
  return()
endif()

set(TILEWEAVE_MLIR_ROOT /usr/lib/llvm-19 CACHE PATH "Where MLIR and LLVM 19 are installed")
set(mlir_missing "")
foreach(file bin/mlir-tblgen include/mlir/IR/Operation.h include/llvm/Support/JSON.h
    lib/libMLIRIR.a lib/libLLVMSupport.a lib/libLLVM.so lib/liblldELF.a)
  if(NOT EXISTS ${TILEWEAVE_MLIR_ROOT}/${file})
    list(APPEND mlir_missing ${TILEWEAVE_MLIR_ROOT}/${file})
  endif()
endforeach()
if(mlir_missing)
  set(advice "${mlir_missing}: not found. "
    "Install libmlir-19-dev, mlir-19-tools, llvm-19-dev and liblld-19-dev.")
  if(NOT TILEWEAVE_COMPILER STREQUAL "AUTO")
    message(FATAL_ERROR ${advice})
  endif()
  message(STATUS "The tile compiler is left out. ${advice}")
  return()
endif()
set(tileweave_has_mlir ON)
set(llvm_library ${TILEWEAVE_MLIR_ROOT}/lib/libLLVM.so)
set(lld_archives ${TILEWEAVE_MLIR_ROOT}/lib/liblldELF.a ${TILEWEAVE_MLIR_ROOT}/lib/liblldCommon.a)

# The linker takes from these only what is used.
file(GLOB mlir_archives ${TILEWEAVE_MLIR_ROOT}/lib/libMLIR*.a)
list(FILTER mlir_archives EXCLUDE REGEX "CAPI|Test|TableGen|Tblgen|MlirOptMain")
foreach(name Support Demangle TargetParser)
  list(APPEND mlir_archives ${TILEWEAVE_MLIR_ROOT}/lib/libLLVM${name}.a)
endforeach()
add_library(mlir INTERFACE)
target_include_directories(mlir SYSTEM INTERFACE ${TILEWEAVE_MLIR_ROOT}/include)
# What libLLVMSupport needs. LLVM's packages bring these, though not always their unversioned names.
foreach(library z.so.1 zstd.so.1 tinfo.so.6)
  find_library(mlir_${library} lib${library})
  if(mlir_${library})
    list(APPEND mlir_archives ${mlir_${library}})
  endif()
endforeach()
list(JOIN mlir_archives , mlir_group)
target_link_libraries(mlir INTERFACE -Wl,--start-group,${mlir_group},--end-group Threads::Threads
  ${CMAKE_DL_LIBS})
target_link_options(mlir INTERFACE -Wl,--gc-sections)

# Runs mlir-tblgen on a file of src/compiler/ir/ops, and appends the output to `generated`.
function(tileweave_tablegen source output)
  set(records ${PROJECT_SOURCE_DIR}/src/compiler/ir/ops)
  set(path ${PROJECT_BINARY_DIR}/generated/pto/${output})
  add_custom_command(OUTPUT ${path}
    COMMAND ${TILEWEAVE_MLIR_ROOT}/bin/mlir-tblgen ${ARGN} --write-if-changed
      -I ${TILEWEAVE_MLIR_ROOT}/include -I ${records} ${records}/${source} -o ${path}
    DEPENDS ${records}/${source} ${records}/base.td ${records}/dialect.td ${records}/choices.td
      ${records}/facts.td ${records}/interface.td)
  set(generated ${generated} ${path} PARENT_SCOPE)
endfunction()
