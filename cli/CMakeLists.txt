conclave_library(progress progress conclave_core)
add_subdirectory(hub)
