tileweave_add_layer(base
  SOURCES buffer.cc check.cc dtype.cc matrix_checks.cc text.cc
  LIBRARIES fmt::fmt Threads::Threads)

tileweave_add_layer(compute
  SOURCES
    kernels/gemm_kernels.cc kernels/vector_kernels.cc kernels/weight_kernels.cc
    convert.cc gemm.cc isa.cc matmul.cc reduce.cc tile.cc weight.cc
  USES base)
target_link_libraries(tileweave_compute PRIVATE highway_headers)
target_compile_options(tileweave_compute PRIVATE -fopenmp-simd)

if(TILEWEAVE_COMPUTE_ONLY)
  return()
endif()
