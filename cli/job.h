#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "cli/load_model.h"
#include "cli/signals.h"

namespace conclave::ranks {
class Group;
class Leader;
}  // namespace conclave::ranks

namespace conclave::cli {

inline constexpr int64_t kRankTimeoutSeconds = 30;

// The processes that an MPI launcher started for one command; without a launcher, this one alone. The first leads: it
// runs the command. The others follow it through the same models, in the same order.
class Job {
 public:
  explicit Job(int64_t timeout_seconds);
  // Ends the job in order, unless an error is ending it. What uses the ranks must have gone by then.
  ~Job() noexcept(false);

  bool leads() const;

  // Holds some of the model's experts until the leader has done with it.
  void follow(const ModelSource& source, const EngineOptions& options);

  // The leader's options for a model. Whatever was loaded with the last ones must have gone.
  EngineOptions share(const Checkpoint& checkpoint, EngineOptions options);
  std::unique_ptr<Engine> load_engine(const ModelSource& source, const EngineOptions& options);

  // A signal to any rank reaches the leader as SIGTERM, until it says that it is stopping anyway.
  void note_stopping() { stopping_ = true; }

 private:
  void dismiss();

  std::atomic<bool> stopping_ = false;
  std::optional<SignalCatcher> signals_;
  std::unique_ptr<ranks::Group> group_;
  std::shared_ptr<ranks::Leader> leader_;
};

}  // namespace conclave::cli
