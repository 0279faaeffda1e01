function(conclave_compile_options target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  # Contraction is off so that a sum rounds alike wherever the compiler inlines it.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                                           $<$<BOOL:${CONCLAVE_WERROR}>:-Werror>)
endfunction()

# Makes conclave_<name> of the sources in `folder` itself; the other arguments are what it may link to.
function(conclave_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    add_library(conclave_${name} INTERFACE)
    target_link_libraries(conclave_${name} INTERFACE ${ARGN})
    return()
  endif()
  add_library(conclave_${name} STATIC ${sources})
  target_link_libraries(conclave_${name} PUBLIC ${ARGN})
  conclave_compile_options(conclave_${name})
endfunction()
