set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_library(dnnl_LIBRARY dnnl REQUIRED)

add_executable(tileweave_compare
  blas.cc collectives.cc fused.cc ggml.cc integers.cc local.cc main.cc onednn.cc overlap.cc session.cc)
target_link_libraries(tileweave_compare PRIVATE
  tileweave_cli MPI::MPI_CXX ${dnnl_LIBRARY} ${CMAKE_DL_LIBS})

add_executable(tileweave_delay_switch delay_switch.cc)
target_link_libraries(tileweave_delay_switch PRIVATE tileweave_options)
