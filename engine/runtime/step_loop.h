#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "engine/graph/executable.h"
#include "engine/runtime/drafter.h"
#include "engine/runtime/generation.h"
#include "engine/runtime/pacing.h"
#include "engine/runtime/reply.h"
#include "engine/runtime/scheduler.h"
#include "engine/runtime/stats.h"

namespace conclave {

// The engine's thread: schedule, run, commit, for as long as there are requests.
class StepLoop {
 public:
  struct Job {
    Request request;
    Reply reply;
    std::shared_ptr<EventChannel> channel;
    std::unique_ptr<Drafter> drafter;  // May be null.
  };

  // `experts` is the most that a layer has. `load_more` is called between steps until it gives false. `disk_use` is
  // given if some weights stay on disk.
  StepLoop(Executable executable, const Limits& limits, int64_t experts = 0, std::function<bool()> load_more = nullptr,
           std::function<DiskUse()> disk_use = nullptr);
  ~StepLoop();

  // Takes the jobs, which all arrive before the same step.
  void add(std::span<std::unique_ptr<Job>> jobs);
  EngineStats stats() const;
  std::vector<KernelTime> take_profile();

 private:
  using Clock = std::chrono::steady_clock;
  using Batch = Scheduler::Batch;

  struct Entry {
    std::unique_ptr<Job> job;
    Clock::time_point since;               // Its arrival, and then its last token.
    std::shared_ptr<PromptReport> report;  // Until it is whole, if the request asks for one.
  };
  struct Desk;

  // Waits for work; false when it is time to stop.
  bool take_mail();
  void load_some();
  void step();
  void prepare(const Batch& batch);
  void read_routes(const Batch& batch);
  void commit(const Batch& batch);
  void report_prompt(const Batch::Part& part, Entry& entry, const auto& logit_row, const auto& routing);
  void sample(const Batch::Part& part, Entry& entry, std::span<const Row> drafts, const auto& logit_row,
              const auto& routing);
  void account(const Batch& batch, double seconds);
  void propose_drafts(const Batch& batch);
  void retire(Scheduler::Id id);
  void report();
  void wake_readers();
  void check_device();
  void end_all(const std::string& error);

  Executable executable_;
  std::function<bool()> load_more_;  // Null once the whole model is loaded.
  std::function<DiskUse()> disk_use_;
  Limits limits_;
  Scheduler scheduler_;
  ChunkPacer chunk_pacer_;
  DraftPacer draft_pacer_;
  std::map<Scheduler::Id, Entry> jobs_;
  std::vector<Shortlist> shortlists_;
  bool reads_routes_ = false;
  std::vector<TokenRouting> routings_;  // For each output, but blank where the request does not ask.
  std::vector<Token> sampled_;
  // Events wait here until the statistics include them.
  std::vector<std::pair<std::shared_ptr<EventChannel>, Event>> outbox_;
  std::vector<std::shared_ptr<EventChannel>> unwoken_;
  bool wakes_late_ = false;
  EngineStats stats_;  // Less the experts' counts.
  int64_t past_preemptions_ = 0;
  Clock::time_point experts_read_;

  std::mutex step_mutex_;  // Keeps take_profile() out of a step.
  bool profiling_ = false;

  std::shared_ptr<Desk> desk_;  // What other threads touch. Channels may outlive the loop, and share it.
  std::thread thread_;
};

}  // namespace conclave
