cmake_minimum_required(VERSION 3.20)
project(relay CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(ringlab 0.1 REQUIRED)
find_package(GTest REQUIRED)

# A real project would link its library with ROCm, and only its tests with the lab.
add_library(relay STATIC src/endpoint.cc src/group.cc src/inventory.cc)
target_include_directories(relay PUBLIC src)
target_compile_options(relay PUBLIC -Wall -Wextra)
target_link_libraries(relay PUBLIC ringlab::lab)

add_executable(relay-tests tests/endpoint_test.cc tests/group_test.cc tests/inventory_test.cc)
target_link_libraries(relay-tests PRIVATE relay GTest::gtest_main)

enable_testing()
add_test(NAME relay-tests COMMAND relay-tests)
