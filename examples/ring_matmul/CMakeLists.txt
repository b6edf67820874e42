cmake_minimum_required(VERSION 3.22)
project(ring_matmul LANGUAGES CXX)

find_package(tileweave 0.1 REQUIRED)

add_executable(ring_matmul ring_matmul.cc)
target_link_libraries(ring_matmul PRIVATE tileweave::tileweave)
