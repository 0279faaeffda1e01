#include "cli/job.h"

#include "engine/ranks/follower.h"
#include "engine/ranks/launcher.h"
#include "engine/ranks/leader.h"
#include "engine/ranks/seats.h"

namespace conclave::cli {

Job::Job(int64_t timeout_seconds) {
  if (ranks::launched_ranks() < 2) return;
  const auto lost = [](const std::string& reason) {
    show_notice(reason);
    std::_Exit(1);
  };
  const auto asked_to_stop = [this] {
    if (!stopping_.exchange(true)) std::raise(SIGTERM);
  };
  group_ = std::make_unique<ranks::Group>(ranks::start_mpi, std::chrono::seconds(timeout_seconds), lost);
  if (leads()) {
    group_->on_wish_to_stop(asked_to_stop);
  } else {
    signals_.emplace(std::initializer_list{SIGINT, SIGTERM});
    group_->wish_to_stop_when([this] { return signals_->caught(); });
  }
}

Job::~Job() noexcept(false) {
  if (!group_ || std::uncaught_exceptions() > 0) return;
  note_stopping();
  dismiss();
  group_->close();
}

bool Job::leads() const { return !group_ || group_->rank() == 0; }

void Job::follow(const ModelSource& source, const EngineOptions& options) {
  const std::string name = fmt::format("rank {} on {}", group_->rank(), group_->host());
  with_context(name, [&] {
    ranks::Share share = ranks::agree_on_shares(*group_, source.open(), options);
    share.options.notice = [&](const std::string& text) { show_notice(name + ": " + text); };
    ranks::follow(*group_, share);
  });
}

EngineOptions Job::share(const Checkpoint& checkpoint, EngineOptions options) {
  if (ranks::launched_ranks() == 1) ranks::warn_of_binding(std::array{ranks::own_seat("its host")}, show_notice);
  if (!group_) return options;
  dismiss();
  options.notice = show_notice;
  options = ranks::agree_on_shares(*group_, checkpoint, options).options;
  options.ranks = leader_ = std::make_shared<ranks::Leader>(*group_);
  return options;
}

std::unique_ptr<Engine> Job::load_engine(const ModelSource& source, const EngineOptions& options) {
  const Checkpoint checkpoint = source.open();
  std::unique_ptr<Engine> engine;
  load_with_progress(source, checkpoint, share(checkpoint, options),
                     [&](const EngineOptions& shown) { engine = std::make_unique<Engine>(shown, checkpoint); });
  return engine;
}

void Job::dismiss() {
  if (leader_) std::exchange(leader_, nullptr)->dismiss();
}

}  // namespace conclave::cli
