#include "engine/ranks/launcher.h"

#include <dlfcn.h>

#include <charconv>

#include "engine/core/environment.h"
#include "engine/core/error.h"

namespace conclave::ranks {

int launched_ranks() {
  // Open MPI sets the first; MPICH, its kin and srun --mpi=pmi2 the second. PMIx has no variable for the size.
  std::string text = variable({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"});
  if (text.empty() && !variable({"PMIX_RANK"}).empty()) text = variable({"SLURM_STEP_NUM_TASKS"});
  int count = 0;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count;
}

std::unique_ptr<Communicator> start_mpi() {
  const int launched = launched_ranks();
  const auto path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("libconclave_mpi.so");
  if (!std::filesystem::exists(path)) {
    fail("this is one of {} ranks, but {} is missing; build with -DCONCLAVE_MPI=ON", launched, path.string());
  }
  // MPI's own plug-ins look for its symbols among the global ones.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* start = library ? dlsym(library, "conclave_start_mpi") : nullptr;
  if (!start) fail("this is one of {} ranks, but MPI cannot be loaded: {}", launched, dlerror());
  std::unique_ptr<Communicator> mpi(reinterpret_cast<decltype(&conclave_start_mpi)>(start)());
  if (!mpi) fail("this MPI was built without MPI_THREAD_SERIALIZED");
  if (mpi->size() != launched) {
    fail("{} ranks were started, but MPI has {}; use the launcher of the MPI that conclave was built with", launched,
         mpi->size());
  }
  return mpi;
}

}  // namespace conclave::ranks
