find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC conclave_core GTest::gmock rapidcheck PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(test_support PRIVATE CONCLAVE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

# The other arguments are what the target links.
function(conclave_test_options name)
  target_link_libraries(${name} PRIVATE ${ARGN} test_support)
  # Tests spend their time in the libraries; optimising them would only slow the build.
  target_compile_options(${name} PRIVATE -O0)
endfunction()

# The suites that every backend must pass. A program that links one says which backends it has.
file(GLOB op_suite_sources CONFIGURE_DEPENDS kernels/*.cpp)
list(FILTER op_suite_sources EXCLUDE REGEX "/cpu_backends.cpp$")
add_library(op_suite OBJECT ${op_suite_sources})
conclave_test_options(op_suite conclave_reference)
file(GLOB logits_suite_sources CONFIGURE_DEPENDS models/logits*.cpp)
add_library(logits_suite OBJECT ${logits_suite_sources})
conclave_test_options(logits_suite conclave_models)

# Makes <name>_test of the sources in `folder` that no suite has. It links only what it names, which checks the layering.
function(conclave_test name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${op_suite_sources} ${logits_suite_sources})
  add_executable(${name}_test ${sources})
  conclave_test_options(${name}_test ${ARGN} GTest::gmock_main)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

conclave_test(core core conclave_core)
conclave_test(formats formats conclave_formats)
conclave_test(graph graph conclave_reference)
conclave_test(kernels kernels op_suite conclave_cpu)
conclave_test(models models logits_suite conclave_models conclave_cpu)
conclave_test(jinja text/jinja conclave_jinja)
conclave_test(text text conclave_grammar)
conclave_test(runtime runtime conclave_runtime)
conclave_test(progress cli/progress conclave_progress)
conclave_test(hub cli/hub conclave_hub conclave_httplib)
add_subdirectory(cuda)
if(conclave_has_vulkan)
  add_subdirectory(vulkan)
endif()

add_executable(kernel_benchmark benchmarks/kernel_benchmark.cpp)
target_link_libraries(kernel_benchmark PRIVATE conclave_cpu test_support benchmark::benchmark_main)
add_executable(grammar_benchmark benchmarks/grammar_benchmark.cpp)
target_link_libraries(grammar_benchmark PRIVATE conclave_grammar benchmark::benchmark_main)
