#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/ranks/communicator.h"

namespace conclave::ranks {

// The ranks of a job, as one of them sees it. No wait here lasts for ever: a thread exchanges heartbeats between rank 0
// and each of the others, which tells one that is slow from one that is dead, stopped or cut off.
class Group {
 public:
  // Called on that thread, once the waits have had time to throw. It should end the process.
  using Lost = std::function<void(const std::string& reason)>;
  enum class Wait { short_or_busy, maybe_long };  // The first has its core to itself; the second dozes off.

  Group(const std::function<std::unique_ptr<Communicator>()>& start, std::chrono::seconds patience, Lost lost);

  int rank() const { return communicator_->rank(); }
  int size() const { return communicator_->size(); }
  const std::string& host() const { return host_; }

  // As Communicator's, but they return once the buffers are free. They throw if a rank is lost.
  void scatter(const Parts& all, std::span<std::byte> own, Wait how = Wait::short_or_busy);
  void gather(std::span<const std::byte> own, const Parts& all);

  template <class Value>
  std::vector<Value> gather_everywhere(const Value& own) {
    static_assert(std::is_trivially_copyable_v<Value>);
    std::vector<Value> all(size());
    const auto bytes = std::as_bytes(std::span(&own, 1));
    run([&] { return communicator_->gather_everywhere(bytes, reinterpret_cast<std::byte*>(all.data())); },
        Wait::maybe_long);
    return all;
  }

  void meet() { gather_everywhere(std::byte()); }

  // Any other rank can tell rank 0 that the job should end. Both functions are called with heartbeats.
  void wish_to_stop_when(std::function<bool()> condition);
  void on_wish_to_stop(std::function<void()> action);

  // The orderly end, which every rank must reach.
  void close();

 private:
  struct Peer {
    int rank;
    std::byte heard{};
    std::byte said{};
    Pending receiving;
    Pending sending;
    bool has_closed = false;
    std::chrono::milliseconds silence{};
  };

  void run(const std::function<Pending()>& begin, Wait how);
  void beat(Peer& peer);
  void watch(const std::stop_token& stop);

  std::chrono::seconds patience_;
  Lost lost_;
  std::timed_mutex mutex_;  // For MPI, and for the members below.
  std::unique_ptr<Communicator> communicator_;
  std::string host_;
  std::vector<Peer> peers_;
  std::function<bool()> wishes_to_stop_ = [] { return false; };
  std::function<void()> asked_to_stop_ = [] {};
  bool closing_ = false;
  std::string fault_;
  std::jthread watcher_;
};

}  // namespace conclave::ranks
