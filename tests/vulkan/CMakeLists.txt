file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(vulkan_test ${sources})
conclave_test_options(vulkan_test conclave_runtime conclave_vulkan conclave_vulkan_headers gpu_suite op_suite
                      logits_suite GTest::gmock_main)
# The validation layers report on standard output.
gtest_discover_tests(vulkan_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 TEST_PREFIX vulkan.
                     PROPERTIES LABELS vulkan ENVIRONMENT RC_PARAMS=seed=1
                                FAIL_REGULAR_EXPRESSION "Validation (Error|Warning|Performance)")
