set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Flags for every target of this project. There is no -march: kernels are chosen at run time.
# Contraction is off so that the source alone decides where a product is rounded.
add_library(tileweave_options INTERFACE)
target_include_directories(tileweave_options INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(tileweave_options INTERFACE TILEWEAVE_VERSION="${PROJECT_VERSION}")
target_compile_options(tileweave_options INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor -ffp-contract=off
  $<$<CXX_COMPILER_ID:GNU>:-Wno-psabi>
  # GCC 12 reports impossible overlaps inside std::string (GCC bug 105329).
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
  $<$<BOOL:${TILEWEAVE_WERROR}>:-Werror>)
if(TILEWEAVE_SANITIZE)
  target_compile_options(tileweave_options INTERFACE
    -fsanitize=${TILEWEAVE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(tileweave_options INTERFACE -fsanitize=${TILEWEAVE_SANITIZE})
endif()

# Declares the layer in src/PATH as the static library tileweave_PATH, with _ for /.
#
# src/ is on no include path. Each layer exports a folder that holds only a link to itself, so
# including a header of a layer that is not in USES fails to compile.
function(tileweave_add_layer path)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;LIBRARIES" ${ARGN})
  string(REPLACE / _ name ${path})
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  cmake_path(GET path PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${path} ${root}/${path} SYMBOLIC)
  list(TRANSFORM ARG_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/${path}/)
  list(TRANSFORM ARG_USES PREPEND tileweave_)
  add_library(tileweave_${name} STATIC ${ARG_SOURCES})
  target_include_directories(tileweave_${name} PUBLIC ${root})
  target_link_libraries(tileweave_${name} PUBLIC tileweave_options ${ARG_USES} ${ARG_LIBRARIES})
endfunction()
