cmake_minimum_required(VERSION 3.22)
project(conclave VERSION 0.1.0 LANGUAGES CXX)

option(CONCLAVE_TESTS "Build the tests and kernel benchmarks" ON)
option(CONCLAVE_WERROR "Treat warnings in the product's source as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  # With paths made relative, checkouts in different folders share their results.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/vulkan.cmake)
include(cmake/mpi.cmake)
include(cmake/model_shapes.cmake)
include(cmake/targets.cmake)

add_subdirectory(engine)
add_subdirectory(server)
add_subdirectory(cli)

if(CONCLAVE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
