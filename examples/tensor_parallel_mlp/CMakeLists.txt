cmake_minimum_required(VERSION 3.22)
project(tensor_parallel_mlp LANGUAGES CXX)

find_package(tileweave 0.1 REQUIRED)

add_executable(tensor_parallel_mlp tensor_parallel_mlp.cc)
target_link_libraries(tensor_parallel_mlp PRIVATE tileweave::tileweave)
