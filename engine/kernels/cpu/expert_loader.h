#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "engine/core/disk_use.h"
#include "engine/core/row_reader.h"
#include "engine/kernels/cpu/expert_needs.h"

namespace conclave::cpu {

// Threads that read experts from their files and pack them, in the order that they were asked for. They sleep through
// the reads, so they are not among the workers. One thread gives the orders.
class ExpertLoader {
 public:
  // It must hold still from start() until it has ended.
  class Load {
   public:
    bool ended() const { return unfinished_.load(std::memory_order_acquire) == 0; }
    // Once it has ended; empty if it succeeded.
    const std::string& error() const { return error_; }

   private:
    friend ExpertLoader;
    std::span<const Tensor> matrices_;
    const ExpertLayout* layout_ = nullptr;
    int64_t expert_ = 0;
    std::byte* slot_ = nullptr;
    int64_t taken_panels_ = 0;
    std::atomic<int64_t> unfinished_ = 0;  // Pieces.
    std::string error_;
    Load* next_ = nullptr;
  };

  explicit ExpertLoader(int readers);
  // Loads that are under way never end.
  ~ExpertLoader();

  void start(Load& load, std::span<const Tensor> matrices, const ExpertLayout& layout, int64_t expert, std::byte* slot);
  void wait_for(const Load& load);
  void wait_for_all();

  // On the calling thread, and valid until the next call. Throws if the read fails.
  const Tensor& read_row(const Tensor& table, int64_t row);

  DiskUse disk_use() const;

 private:
  void serve();
  template <class Condition>
  void wait_until(const Condition& condition);

  RowReader row_reader_;

  mutable std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable ended_;
  Load* first_ = nullptr;  // The queue of those with pieces that no reader has taken.
  Load* last_ = nullptr;
  int64_t under_way_ = 0;
  DiskUse disk_use_;
  bool stopping_ = false;
  std::vector<std::thread> readers_;
};

}  // namespace conclave::cpu
