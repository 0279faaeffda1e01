conclave_library(progress progress conclave_core)
add_subdirectory(hub)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(conclave ${sources})
target_link_libraries(conclave PRIVATE conclave_server conclave_ranks conclave_hub CLI11::CLI11 PkgConfig::libedit)
conclave_compile_options(conclave)
set_target_properties(conclave PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(main.cpp bench_records.cpp PROPERTIES COMPILE_DEFINITIONS
                                                                  CONCLAVE_VERSION="${PROJECT_VERSION}")
