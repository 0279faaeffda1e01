#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

namespace conclave::ranks {

// Moves an operation on, and tells whether it has ended. Its buffers must last until then.
using Pending = std::function<bool()>;

// Where each rank's part lies in one of rank 0's buffers. The other ranks give an empty one.
struct Parts {
  static constexpr size_t kUnitBytes = 4;  // MPI counts in ints, which bytes would outgrow.

  std::byte* data = nullptr;
  std::span<const int> offsets;
  std::span<const int> sizes;
};

// What is used of MPI. No operation blocks, and a fault in one ends the job. One thread may call at a time.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual std::string host() const = 0;

  // From rank 0 and to it. Its own part is empty.
  virtual Pending scatter(const Parts& all, std::span<std::byte> own) = 0;
  virtual Pending gather(std::span<const std::byte> own, const Parts& all) = 0;

  virtual Pending gather_everywhere(std::span<const std::byte> own, std::byte* all) = 0;

  virtual Pending send(const std::byte& byte, int to) = 0;
  virtual Pending receive(std::byte& byte, int from) = 0;

  // Waits for all ranks to do the same. A launcher takes an exit without this for a failure, and ends the job.
  virtual void finalize() = 0;
};

// The plug-in's one symbol. It waits for all ranks, and gives null if MPI cannot be called from several threads.
extern "C" Communicator* conclave_start_mpi();

}  // namespace conclave::ranks
