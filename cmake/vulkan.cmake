# Finds Vulkan's headers and glslc if CONCLAVE_VULKAN asks for them, and says so in conclave_has_vulkan.
# Nothing is linked: the binary loads the driver when it first looks for a device.

set(CONCLAVE_VULKAN AUTO CACHE STRING "Build the Vulkan backend: ON, OFF, or AUTO for wherever its tools are found")
set_property(CACHE CONCLAVE_VULKAN PROPERTY STRINGS AUTO ON OFF)

set(conclave_has_vulkan OFF)
if(NOT CONCLAVE_VULKAN)
  return()
endif()

# scripts/setup puts newer ones in .deps/vulkan where the distribution's lack cooperative matrices.
find_program(GLSLC glslc HINTS ${PROJECT_SOURCE_DIR}/.deps/vulkan/bin ENV VULKAN_SDK PATH_SUFFIXES bin NO_CACHE)
find_path(VULKAN_HEADERS vulkan/vulkan_raii.hpp HINTS ${PROJECT_SOURCE_DIR}/.deps/vulkan/include ENV VULKAN_SDK
          PATH_SUFFIXES include NO_CACHE)
if(VULKAN_HEADERS)
  file(STRINGS ${VULKAN_HEADERS}/vulkan/vulkan_core.h features REGEX "^#define VK_(VERSION_1_3|KHR_cooperative_matrix) ")
endif()
if(NOT GLSLC OR NOT features MATCHES VK_VERSION_1_3)
  if(NOT CONCLAVE_VULKAN STREQUAL AUTO)
    message(FATAL_ERROR "The Vulkan backend needs glslc and the headers of Vulkan 1.3 or newer")
  endif()
  message(STATUS "Vulkan backend: left out, since glslc or the headers of Vulkan 1.3 were not found")
  return()
endif()
set(conclave_has_vulkan ON)

set(probe ${PROJECT_BINARY_DIR}/cooperative_probe.comp)
file(WRITE ${probe} "#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n")
execute_process(COMMAND ${GLSLC} --target-env=vulkan1.2 ${probe} -o ${probe}.spv RESULT_VARIABLE refused ERROR_QUIET)
if(refused OR NOT features MATCHES VK_KHR_cooperative_matrix)
  set(conclave_has_cooperative_matrices OFF)
  message(STATUS "Vulkan backend: without cooperative matrices, which need glslang 13 in glslc and the headers of 1.3.255")
else()
  set(conclave_has_cooperative_matrices ON)
  message(STATUS "Vulkan backend: with cooperative matrices")
endif()
