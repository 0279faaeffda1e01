file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp)
if(NOT conclave_has_cooperative_matrices)
  list(FILTER shaders EXCLUDE REGEX "_cooperative.comp$")
endif()

# Each shader becomes a list of numbers, which embedded_shaders.cpp includes.
foreach(shader IN LISTS shaders)
  cmake_path(GET shader STEM name)
  set(words ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc)
  # From SPIR-V 1.6 on, which vulkan1.3 would give, a driver may vary the size of subgroups.
  add_custom_command(OUTPUT ${words} DEPENDS ${shader} DEPFILE ${words}.d VERBATIM
                     COMMAND ${GLSLC} --target-env=vulkan1.2 -O $<$<BOOL:${CONCLAVE_WERROR}>:-Werror> -mfmt=num -MD
                             -MF ${words}.d ${shader} -o ${words} COMMAND_EXPAND_LISTS)
  list(APPEND compiled_shaders ${words})
  string(APPEND shader_arrays "constexpr uint32_t ${name}_words[] = {\n#include \"${name}.inc\"\n};\n")
  string(APPEND shader_entries "      {\"${name}\", ${name}_words},\n")
endforeach()
configure_file(embedded_shaders.cpp.in embedded_shaders.cpp @ONLY)

conclave_library(vulkan . conclave_graph ${CMAKE_DL_LIBS})
target_sources(conclave_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded_shaders.cpp ${compiled_shaders})
target_compile_definitions(conclave_vulkan INTERFACE CONCLAVE_VULKAN)

# What a file needs to include driver.h.
add_library(conclave_vulkan_headers INTERFACE)
target_include_directories(conclave_vulkan_headers SYSTEM INTERFACE ${VULKAN_HEADERS})
target_compile_definitions(conclave_vulkan_headers INTERFACE VK_NO_PROTOTYPES VULKAN_HPP_NO_CONSTRUCTORS
                           VULKAN_HPP_NO_SETTERS VULKAN_HPP_NO_SPACESHIP_OPERATOR VULKAN_HPP_NO_SMART_HANDLE
                           $<$<BOOL:${conclave_has_cooperative_matrices}>:CONCLAVE_COOPERATIVE_MATRICES>)
target_link_libraries(conclave_vulkan PRIVATE conclave_vulkan_headers)

# Its loops over codes are written for the vectoriser.
set_source_files_properties(packing.cpp PROPERTIES COMPILE_OPTIONS -O3)
