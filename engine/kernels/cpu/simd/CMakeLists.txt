# Compiles this folder for one instruction set, into a namespace of that name; the other arguments are its flags.
# vector_kernels.cpp picks among the sets at run time.
function(conclave_instruction_set name)
  add_library(conclave_${name} OBJECT attention.cpp elementwise.cpp kernels.cpp products.cpp recurrent.cpp)
  conclave_compile_options(conclave_${name})
  target_compile_options(conclave_${name} PRIVATE ${ARGN})
  target_compile_definitions(conclave_${name} PRIVATE CONCLAVE_ISA=${name} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES)
  target_link_libraries(conclave_${name} PRIVATE PkgConfig::highway)
  target_sources(conclave_cpu PRIVATE $<TARGET_OBJECTS:conclave_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2)
  conclave_instruction_set(ssse3 -mssse3)
  conclave_instruction_set(avx2 ${avx2} -mtune=haswell)
  conclave_instruction_set(avx512_vnni ${avx2} -mavx512f -mavx512vl -mavx512dq -mavx512bw -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Highway's NEON functions ask for the crypto extension, though none that we call uses it.
  conclave_instruction_set(neon -march=armv8-a+crypto)
  conclave_instruction_set(neon_dotprod -march=armv8.2-a+crypto+dotprod)
else()
  message(FATAL_ERROR "conclave runs on x86-64 and arm64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
