#include "engine/ranks/group.h"

#include <algorithm>
#include <condition_variable>

#include "engine/core/error.h"

namespace conclave::ranks {
namespace {

using namespace std::chrono_literals;

constexpr auto kBeatTime = 250ms;
constexpr auto kTimeToFailRequests = 1s;
// MPI has no wait that sleeps. This spans the gaps within a reply, and a nap then adds a hundredth at most.
constexpr auto kSpinTime = 200ms;
constexpr auto kNapTime = 2ms;

constexpr std::byte kAlive{1};
constexpr std::byte kWishToStop{2};
constexpr std::byte kLastBeat{3};

// False if it was told to stop.
bool sleep_for(std::chrono::milliseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time, [&] { return stop.stop_requested(); });
}

}  // namespace

Group::Group(const std::function<std::unique_ptr<Communicator>()>& start, std::chrono::seconds patience, Lost lost)
    : patience_(patience), lost_(std::move(lost)) {
  const std::lock_guard lock(mutex_);
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  communicator_ = start();
  host_ = communicator_->host();
  for (int other = 0; other < size(); ++other) {
    if ((other == 0) != (rank() == 0)) peers_.push_back({other});
  }
  for (Peer& peer : peers_) peer.receiving = communicator_->receive(peer.heard, peer.rank);
}

void Group::scatter(const Parts& all, std::span<std::byte> own, Wait how) {
  run([&] { return communicator_->scatter(all, own); }, how);
}

void Group::gather(std::span<const std::byte> own, const Parts& all) {
  run([&] { return communicator_->gather(own, all); }, Wait::short_or_busy);
}

void Group::wish_to_stop_when(std::function<bool()> condition) {
  const std::lock_guard lock(mutex_);
  wishes_to_stop_ = std::move(condition);
}

void Group::on_wish_to_stop(std::function<void()> action) {
  const std::lock_guard lock(mutex_);
  asked_to_stop_ = std::move(action);
}

// MPI may not end with messages under way, so each side hears the other's heartbeats out.
void Group::close() {
  const auto has_parted = [this](Peer& peer) {
    beat(peer);
    return peer.has_closed && peer.said == kLastBeat && peer.sending();
  };
  const auto begin = [&]() -> Pending {
    closing_ = true;
    return [&] { return std::ranges::count_if(peers_, has_parted) == std::ssize(peers_); };
  };
  run(begin, Wait::maybe_long);
  const std::lock_guard lock(mutex_);
  peers_.clear();
  communicator_->finalize();
}

void Group::run(const std::function<Pending()>& begin, Wait how) {
  const auto sleepy = std::chrono::steady_clock::now() + kSpinTime;
  for (Pending ended;;) {
    {
      const std::lock_guard lock(mutex_);
      if (!fault_.empty()) throw Error(fault_);
      if (!ended) ended = begin();
      if (ended()) return;
    }
    if (how == Wait::maybe_long && std::chrono::steady_clock::now() > sleepy) {
      std::this_thread::sleep_for(kNapTime);
    } else {
      std::this_thread::yield();  // The rank that is waited for may need this core.
    }
  }
}

void Group::beat(Peer& peer) {
  while (!peer.has_closed && peer.receiving()) {
    peer.silence = {};
    if (peer.heard == kWishToStop) asked_to_stop_();
    peer.has_closed = peer.heard == kLastBeat;
    if (!peer.has_closed) peer.receiving = communicator_->receive(peer.heard, peer.rank);
  }
  if (peer.said == kLastBeat || (peer.sending && !peer.sending())) return;
  peer.said = wishes_to_stop_() ? kWishToStop : kAlive;
  if (closing_) peer.said = kLastBeat;
  peer.sending = communicator_->send(peer.said, peer.rank);
}

// Time is counted in beats and not by the clock, so that a job that was suspended as a whole goes on.
void Group::watch(const std::stop_token& stop) {
  std::string reason;
  for (auto stuck = 0ms; reason.empty();) {
    if (!sleep_for(kBeatTime, stop)) return;
    const std::unique_lock lock(mutex_, kBeatTime);
    stuck = lock ? 0ms : stuck + 2 * kBeatTime;
    if (stuck > patience_) reason = fmt::format("MPI has waited for other ranks for {} s", patience_.count());
    if (!lock) continue;
    for (Peer& peer : peers_) {
      peer.silence += kBeatTime;
      beat(peer);
      if (peer.silence > patience_)
        reason = fmt::format("rank {} has not answered for {} s", peer.rank, patience_.count());
    }
    fault_ = reason;
  }
  if (sleep_for(kTimeToFailRequests, stop)) lost_(reason);
}

}  // namespace conclave::ranks
