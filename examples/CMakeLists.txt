# The examples are projects of their own. Here they are only built with this project's warnings.
add_executable(ring_matmul ring_matmul/ring_matmul.cc)
add_executable(tensor_parallel_mlp tensor_parallel_mlp/tensor_parallel_mlp.cc)
target_link_libraries(ring_matmul PRIVATE tileweave::tileweave tileweave_options)
target_link_libraries(tensor_parallel_mlp PRIVATE tileweave::tileweave tileweave_options)
