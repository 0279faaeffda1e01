// The only code that links to MPI. It is a library of its own, so that the binary starts where MPI is missing.

#include <mpi.h>

#include "engine/ranks/communicator.h"

namespace conclave::ranks {
namespace {

constexpr int kRoot = 0;
constexpr int kTag = 0;

// Calls one of MPI's functions that end in a request.
Pending begin(auto operation, auto... arguments) {
  MPI_Request request = MPI_REQUEST_NULL;
  operation(arguments..., MPI_COMM_WORLD, &request);
  return [request]() mutable {
    int ended = 0;
    MPI_Test(&request, &ended, MPI_STATUS_IGNORE);
    return ended != 0;
  };
}

int units(std::span<const std::byte> bytes) { return bytes.size() / Parts::kUnitBytes; }

class Mpi final : public Communicator {
 public:
  Mpi() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::string host() const override {
    std::string name(MPI_MAX_PROCESSOR_NAME, '\0');
    int length = 0;
    MPI_Get_processor_name(name.data(), &length);
    return name.substr(0, length);
  }

  Pending scatter(const Parts& all, std::span<std::byte> own) override {
    return begin(MPI_Iscatterv, all.data, all.sizes.data(), all.offsets.data(), MPI_UINT32_T, own.data(), units(own),
                 MPI_UINT32_T, kRoot);
  }

  Pending gather(std::span<const std::byte> own, const Parts& all) override {
    return begin(MPI_Igatherv, own.data(), units(own), MPI_UINT32_T, all.data, all.sizes.data(), all.offsets.data(),
                 MPI_UINT32_T, kRoot);
  }

  Pending gather_everywhere(std::span<const std::byte> own, std::byte* all) override {
    return begin(MPI_Iallgather, own.data(), own.size(), MPI_BYTE, all, own.size(), MPI_BYTE);
  }

  Pending send(const std::byte& byte, int to) override { return begin(MPI_Isend, &byte, 1, MPI_BYTE, to, kTag); }
  Pending receive(std::byte& byte, int from) override { return begin(MPI_Irecv, &byte, 1, MPI_BYTE, from, kTag); }

  void finalize() override { MPI_Finalize(); }

 private:
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace

Communicator* conclave_start_mpi() {
  int provided = MPI_THREAD_SINGLE;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  return provided < MPI_THREAD_SERIALIZED ? nullptr : new Mpi;
}

}  // namespace conclave::ranks
