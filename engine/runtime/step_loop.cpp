#include "engine/runtime/step_loop.h"

#include <condition_variable>
#include <utility>

namespace conclave {
namespace {

constexpr std::chrono::seconds kExpertCountsAge{2};
// A prompt's next token is mostly among these, and any other costs a device a copy of its own.
constexpr int kScoringShortlist = 64;
// A step of this many rows needs most experts. So all are loaded before it, and the replies after it run smoothly.
constexpr size_t kRowsForAllExperts = 32;

double seconds_of(std::chrono::steady_clock::duration span) { return std::chrono::duration<double>(span).count(); }

std::shared_ptr<PromptReport> blank_report(const Request& request) {
  if (!request.reports_prompt()) return nullptr;
  const auto report = std::make_shared<PromptReport>(PromptReport{request.prompt});
  if (request.score_prompt) report->scores.resize(request.prompt.size());
  if (request.routed == Request::Routed::all) report->routing.resize(request.prompt.size());
  return report;
}

Shortlist::Order scoring_order(const Request& request) {
  if (!request.score_prompt) return {};
  return {std::clamp(request.top_logprobs.value_or(0), kScoringShortlist, kLongestShortlist), 1};
}

}  // namespace

struct StepLoop::Desk {
  std::mutex mutex;
  std::condition_variable changed;
  Scheduler::Id next_id = 0;
  std::map<Scheduler::Id, Entry> arrivals;
  std::vector<Scheduler::Id> cancelled;
  bool stopping = false;
  EngineStats stats;
  std::vector<uint64_t> expert_tokens;
};

StepLoop::StepLoop(Executable executable, const Limits& limits, int64_t experts, std::function<bool()> load_more,
                   std::function<DiskUse()> disk_use)
    : executable_(std::move(executable)),
      load_more_(std::move(load_more)),
      disk_use_(std::move(disk_use)),
      limits_(limits),
      scheduler_(limits),
      chunk_pacer_(experts > 0, disk_use_ ? limits.step_tokens : 0),
      draft_pacer_(limits.recurrent),
      stats_{.experts = experts},
      desk_(std::make_shared<Desk>()) {
  report();
  thread_ = std::thread([this] {
    while (take_mail()) {
      try {
        step();
        load_some();
      } catch (const std::exception& error) {
        check_device();
        end_all(error.what());
      }
    }
    end_all("the engine is shutting down");
  });
}

StepLoop::~StepLoop() {
  {
    const std::lock_guard lock(desk_->mutex);
    desk_->stopping = true;
  }
  desk_->changed.notify_one();
  thread_.join();
}

void StepLoop::add(std::span<std::unique_ptr<Job>> jobs) {
  {
    const std::lock_guard lock(desk_->mutex);
    for (std::unique_ptr<Job>& job : jobs) {
      const Scheduler::Id id = desk_->next_id++;
      job->channel->on_cancel([desk = desk_, id] {
        const std::lock_guard cancel_lock(desk->mutex);
        desk->cancelled.push_back(id);
      });
      desk_->arrivals.emplace(id, Entry{std::move(job), Clock::now()});
    }
  }
  desk_->changed.notify_one();
}

EngineStats StepLoop::stats() const {
  const std::lock_guard lock(desk_->mutex);
  EngineStats stats = desk_->stats;
  stats.waiting += std::ssize(desk_->arrivals);
  stats.expert_tokens = desk_->expert_tokens;
  return stats;
}

std::vector<KernelTime> StepLoop::take_profile() {
  const std::lock_guard lock(step_mutex_);
  profiling_ = true;
  return executable_.queue().take_profile();
}

bool StepLoop::take_mail() {
  std::unique_lock lock(desk_->mutex);
  desk_->changed.wait(lock,
                      [&] { return desk_->stopping || !desk_->arrivals.empty() || !jobs_.empty() || load_more_; });
  for (auto& [id, entry] : desk_->arrivals) {
    Request& request = entry.job->request;
    entry.report = blank_report(request);
    scheduler_.add(
        id, std::move(request.prompt),
        {request.cache_prompt, std::move(request.cache_salt), request.untimed_prefix, request.reports_prompt()});
  }
  desk_->stats.waiting += std::ssize(desk_->arrivals);
  jobs_.merge(desk_->arrivals);
  for (const Scheduler::Id id : desk_->cancelled) {
    if (!jobs_.contains(id)) continue;
    retire(id);
    ++stats_.cancelled;
  }
  desk_->cancelled.clear();
  return !desk_->stopping;
}

void StepLoop::retire(Scheduler::Id id) {
  scheduler_.remove(id);
  jobs_.erase(id);
}

void StepLoop::load_some() {
  if (load_more_ && !load_more_()) load_more_ = nullptr;
}

void StepLoop::step() {
  const std::lock_guard lock(step_mutex_);
  if (!scheduler_.idle()) {
    const Batch& batch = scheduler_.schedule(chunk_pacer_.chunk());
    prepare(batch);
    const bool has_prompts = !batch.parts.back().generating;
    const bool untimed = profiling_ && std::ranges::any_of(batch.parts, [&](const Batch::Part& part) {
                           return part.first_position < jobs_.at(part.id).job->request.untimed_prefix;
                         });
    // A device takes a decode step at once, so the readers can be woken while it runs. A prompt takes longer to launch.
    if (has_prompts) {
      report();
      wake_readers();
    }
    while (load_more_ && batch.rows.size() >= kRowsForAllExperts) load_some();
    const Clock::time_point start = Clock::now();
    executable_.run(batch.step());
    wake_readers();
    commit(batch);
    account(batch, seconds_of(Clock::now() - start));
    propose_drafts(batch);
    if (untimed) executable_.queue().take_profile();
  }
  if (stats_.experts > 0 && (jobs_.empty() || Clock::now() - experts_read_ > kExpertCountsAge)) {
    const std::span<const uint64_t> counts = executable_.expert_counts();
    experts_read_ = Clock::now();
    const std::lock_guard desk_lock(desk_->mutex);
    desk_->expert_tokens.assign(counts.begin(), counts.end());
  }
  report();
  if (jobs_.empty()) wake_readers();
}

void StepLoop::prepare(const Batch& batch) {
  shortlists_.clear();
  reads_routes_ = false;
  for (const Batch::Part& part : batch.parts) {
    const Entry& entry = jobs_.at(part.id);
    Reply& reply = entry.job->reply;
    if (!part.generating && reply.note_step(part.first_position)) {
      stats_.queue_time.add(seconds_of(Clock::now() - entry.since));
      stats_.cached_tokens += part.first_position;
    }
    const Request& request = entry.job->request;
    reads_routes_ |= request.routed != Request::Routed::none && part.scored + part.outputs > 0;
    shortlists_.resize(shortlists_.size() + part.scored, {scoring_order(request)});
    shortlists_.resize(shortlists_.size() + part.outputs, {reply.shortlist_order()});
  }
}

// Only rows with logits go through every layer, so only those are reported.
void StepLoop::read_routes(const Batch& batch) {
  const std::vector<Executable::LayerRoutes> layers = executable_.routes();
  routings_.assign(batch.outputs.size(), {});
  size_t end = 0;
  for (const Batch::Part& part : batch.parts) {
    const size_t first = std::exchange(end, end + part.scored + part.outputs);
    if (jobs_.at(part.id).job->request.routed == Request::Routed::none) continue;
    for (size_t output = first; output < end; ++output) {
      const size_t row = batch.outputs[output];
      TokenRouting& routing = routings_[output] = {batch.rows[row].position, batch.rows[row].token};
      for (const auto& [experts, weights, top_k, outputs_only] : layers) {
        const size_t start = (outputs_only ? output : row) * top_k;
        routing.experts.insert(routing.experts.end(), experts + start, experts + start + top_k);
        routing.weights.insert(routing.weights.end(), weights + start, weights + start + top_k);
      }
    }
  }
}

void StepLoop::commit(const Batch& batch) {
  Queue& queue = executable_.queue();
  Buffer logits = executable_.placed_output(0);
  bool on_device = false;
  if (batch.outputs.empty()) {
    queue.finish();  // Or its time, or its fault, would be charged to the next step.
  } else {
    wakes_late_ = on_device = queue.shortlist(logits, shortlists_);
    if (reads_routes_) read_routes(batch);
    if (!on_device) logits = queue.read(logits);
  }
  size_t output = 0;
  for (const Batch::Part& part : batch.parts) {
    if (part.scored + part.outputs == 0) {
      scheduler_.commit(part, {});
      continue;
    }
    Entry& entry = jobs_.at(part.id);
    Job& job = *entry.job;
    const std::span drafts =
        std::span(batch.rows).subspan(part.first_row, part.rows).last(std::max(part.outputs - 1, 0));
    const int64_t width = logits.elements / std::ssize(batch.outputs);
    const auto row = [&](size_t index) {
      float* first = logits.floats() + (output + index) * width;
      return on_device ? LogitRow({first, width}, queue, shortlists_[output + index])
                       : LogitRow(std::span(first, width));
    };
    const auto routing = [&](size_t index) -> TokenRouting& { return routings_[output + index]; };
    sampled_.clear();
    try {
      if (entry.report) report_prompt(part, entry, row, routing);
      if (part.outputs == 0) {
        scheduler_.commit(part, {});
      } else {
        sample(part, entry, drafts, row, routing);
      }
    } catch (const Error& error) {
      // What was sampled before the fault has been sent, so a second attempt must start after it.
      if (!scheduler_.distrust(part.id, sampled_)) {
        outbox_.emplace_back(job.channel, job.reply.end(Finish::Reason::error, error.what()));
        ++stats_.finished;
        ++stats_.failed;
        retire(part.id);
      }
    }
    output += part.scored + part.outputs;
  }
}

// Entries go by position, so a part that is computed again after a fault only fills them in again.
void StepLoop::report_prompt(const Batch::Part& part, Entry& entry, const auto& logit_row, const auto& routing) {
  PromptReport& report = *entry.report;
  const int32_t count = part.scored + part.outputs, first_position = part.first_position + part.rows - count;
  for (int32_t index = 0; index < count; ++index) {
    const size_t position = first_position + index;
    if (!report.routing.empty()) report.routing[position] = routing(index);
    if (position + 1 >= report.scores.size()) continue;
    const LogitRow logits = logit_row(index);
    Logprobs found = top_logprobs(logits, entry.job->request.top_logprobs.value_or(0));
    report.scores[position + 1] = {logits.at(report.tokens[position + 1]) - found.log_sum, std::move(found.top)};
  }
}

// Each position is sampled as it would be in a step of its own, for as long as the row before it had the right token.
void StepLoop::sample(const Batch::Part& part, Entry& entry, std::span<const Row> drafts, const auto& logit_row,
                      const auto& routing) {
  Job& job = *entry.job;
  const bool is_first = job.reply.generated() == 0;
  if (job.reply.room() == 0) {
    outbox_.emplace_back(job.channel, job.reply.end_at_prompt()).second.prompt = std::move(entry.report);
    const Token unused = 0;
    scheduler_.commit(part, {&unused, 1});
    ++stats_.finished;
    return retire(part.id);
  }
  job.reply.note_drafts(std::ssize(drafts));
  stats_.drafted_tokens += std::ssize(drafts);
  bool finished = false;
  for (bool right = true; right && !finished;) {
    const size_t index = sampled_.size();
    Event event = job.reply.advance(logit_row(part.scored + index),
                                    index < drafts.size() ? drafts[index].token : std::optional<Token>());
    if (job.request.routed != Request::Routed::none) event.routing = std::move(routing(part.scored + index));
    event.prompt = std::move(entry.report);
    sampled_.push_back(event.token.value_or(0));
    if (job.drafter) job.drafter->append(sampled_.back());
    right = index < drafts.size() && drafts[index].token == sampled_.back();
    finished = event.finish.has_value();
    stats_.accepted_drafts += right;
    ++stats_.generated_tokens;
    outbox_.emplace_back(job.channel, std::move(event));
  }
  const Clock::time_point now = Clock::now();
  const double each = seconds_of(now - std::exchange(entry.since, now)) / sampled_.size();
  Histogram& histogram = is_first ? stats_.time_to_first_token : stats_.time_between_tokens;
  for (size_t i = 0; i < sampled_.size(); ++i) histogram.add(each);

  scheduler_.commit(part, sampled_);
  if (finished) {
    ++stats_.finished;
    retire(part.id);
  }
}

void StepLoop::account(const Batch& batch, double seconds) {
  const int64_t rows = std::ssize(batch.rows);
  int64_t prompt_rows = 0, longest_run = 0;
  for (const Batch::Part& part : batch.parts) {
    if (!part.generating) prompt_rows += part.rows;
    longest_run = std::max<int64_t>(longest_run, part.rows);
  }
  const DiskUse before = disk_use_ ? std::exchange(stats_.disk, disk_use_()) : DiskUse();
  if (load_more_) {
    // The step may have loaded experts, so its time says nothing about later ones.
  } else if (prompt_rows > 0) {
    chunk_pacer_.note(rows, seconds, stats_.disk.waited_seconds - before.waited_seconds);
  } else {
    draft_pacer_.note(std::ssize(batch.parts), rows, longest_run, seconds);
  }
  ++stats_.steps;
  stats_.prompt_tokens += prompt_rows;
  stats_.prompt_seconds += seconds * prompt_rows / rows;
  stats_.decode_seconds += seconds * (rows - prompt_rows) / rows;
}

void StepLoop::propose_drafts(const Batch& batch) {
  if (!batch.parts.back().generating) return;
  for (const Batch::Part& part : batch.parts) {
    const auto entry = jobs_.find(part.id);
    if (entry == jobs_.end() || !entry->second.job->drafter) continue;
    const Job& job = *entry->second.job;
    const Draft& draft = job.drafter->draft(std::min<int64_t>(job.reply.room() - 1, kLongestDraft));
    scheduler_.propose(part.id, std::span(draft.tokens).first(draft_pacer_.length(draft.chances)));
  }
}

// A caller that has seen an event finds it in the statistics too.
void StepLoop::report() {
  const PrefixCache::Usage usage = scheduler_.usage();
  stats_.waiting = scheduler_.waiting();
  stats_.running = scheduler_.running();
  stats_.used_cache_tokens = usage.leased_pages * kPageTokens;
  stats_.kept_cache_tokens = usage.kept_pages * kPageTokens;
  stats_.snapshots = usage.snapshots;
  stats_.preemptions = past_preemptions_ + scheduler_.preemptions();
  {
    const std::lock_guard lock(desk_->mutex);
    desk_->stats = stats_;
  }
  for (auto& [channel, event] : outbox_) {
    const bool finished = event.finish.has_value();
    channel->post(std::move(event));
    if (wakes_late_ && !finished) {
      unwoken_.push_back(std::move(channel));
    } else {
      channel->wake();
    }
  }
  outbox_.clear();
}

void StepLoop::wake_readers() {
  for (const std::shared_ptr<EventChannel>& channel : unwoken_) channel->wake();
  unwoken_.clear();
}

// Some faults stick, and then even an empty queue fails.
void StepLoop::check_device() {
  const std::lock_guard lock(step_mutex_);
  try {
    executable_.queue().finish();
    stats_.device_fault.clear();
  } catch (const std::exception& error) {
    stats_.device_fault = error.what();
  }
}

// Nothing is known of what a failed step wrote, so the cache starts afresh.
void StepLoop::end_all(const std::string& error) {
  for (const auto& [id, entry] : jobs_) {
    outbox_.emplace_back(entry.job->channel, entry.job->reply.end(Finish::Reason::error, error));
  }
  stats_.finished += std::ssize(jobs_);
  stats_.failed += std::ssize(jobs_);
  jobs_.clear();
  past_preemptions_ += scheduler_.preemptions();
  scheduler_ = Scheduler(limits_);
  report();
  wake_readers();
}

}  // namespace conclave
