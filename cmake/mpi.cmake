# Finds MPI if CONCLAVE_MPI asks for it, and says so in conclave_has_mpi.
# Only a plug-in links to it, which the binary loads when a launcher has started several ranks.

set(CONCLAVE_MPI AUTO CACHE STRING "Build the MPI plug-in: ON, OFF, or AUTO for wherever MPI is found")
set_property(CACHE CONCLAVE_MPI PROPERTY STRINGS AUTO ON OFF)

set(conclave_has_mpi OFF)
if(NOT CONCLAVE_MPI)
  return()
endif()

set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Only MPI's C interface is used")
find_package(MPI 3 QUIET COMPONENTS CXX)
if(MPI_FOUND)
  set(conclave_has_mpi ON)
  message(STATUS "MPI plug-in: with MPI ${MPI_CXX_VERSION}")
elseif(CONCLAVE_MPI STREQUAL AUTO)
  message(STATUS "MPI plug-in: left out, since MPI 3 or newer was not found")
else()
  message(FATAL_ERROR "The MPI plug-in needs MPI 3 or newer, such as Debian's libopenmpi-dev")
endif()
