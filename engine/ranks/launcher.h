#pragma once

#include <memory>

#include "engine/ranks/communicator.h"

namespace conclave::ranks {

// How many processes an MPI launcher started, this one among them. Zero if none did.
int launched_ranks();

// Loads the plug-in that lies beside the program, and waits for the other ranks. Throws if MPI is missing.
std::unique_ptr<Communicator> start_mpi();

}  // namespace conclave::ranks
