# The sources in this folder and the shared suites are compiled once, and run on the shim and on a real device.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_suite OBJECT ${sources})
conclave_test_options(cuda_suite conclave_runtime)

function(conclave_cuda_test name)
  add_executable(cuda_${name}_test)
  conclave_test_options(cuda_${name}_test ${ARGN} cuda_suite gpu_suite op_suite logits_suite GTest::gmock_main)
  gtest_discover_tests(cuda_${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 TEST_PREFIX ${name}.
                       PROPERTIES LABELS cuda ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

if(conclave_has_cuda)
  conclave_cuda_test(device conclave_cuda)
endif()

# The shim needs AddressSanitizer, which ThreadSanitizer excludes.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  return()
endif()

# The other arguments are compiler options.
function(conclave_shim_objects name sources)
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE shim) # Before the root, so that its ptx.cuh is the one found.
  conclave_compile_options(${name})
  target_link_libraries(${name} PRIVATE conclave_graph)
  target_compile_options(${name} PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas ${ARGN})
endfunction()

set(sanitizers -fsanitize=address,alignment)
set(checked -O1 -g1 ${sanitizers} -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope)
set_source_files_properties(${conclave_cuda_sources} PROPERTIES LANGUAGE CXX)
# CUDA's indices are unsigned, and sanitised code draws false warnings about values left unset.
conclave_shim_objects(shim_backend "${conclave_cuda_sources}" ${checked} -Wno-sign-compare -Wno-maybe-uninitialized)

file(GLOB sources CONFIGURE_DEPENDS shim/*.cpp)
# The fibers switch stacks without telling a shadow stack.
conclave_shim_objects(shim "${sources}" -O2 -g1 -fno-sanitize=all -fcf-protection=none)

file(GLOB sources CONFIGURE_DEPENDS shim/tests/*.cpp)
conclave_shim_objects(shim_tests "${sources}" ${checked} -O0)
target_link_libraries(shim_tests PRIVATE test_support)

conclave_cuda_test(shim shim shim_backend shim_tests)
target_link_options(cuda_shim_test PRIVATE ${sanitizers})
