#include "engine/runtime/step_loop.h"

namespace conclave {

StepLoop::StepLoop(Executable executable, const Scheduler::Limits& limits)
    : executable_(std::move(executable)), scheduler_(limits) {
  thread_ = std::thread([this] {
    while (take_arrivals()) {
      try {
        step();
      } catch (const std::exception& error) {
        end_all(error.what());
      }
    }
    end_all("the engine is shutting down");
  });
}

StepLoop::~StepLoop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void StepLoop::add(std::unique_ptr<Job> job) {
  {
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(std::move(job));
  }
  changed_.notify_one();
}

bool StepLoop::take_arrivals() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || !arrivals_.empty() || !jobs_.empty(); });
  for (std::unique_ptr<Job>& job : arrivals_) {
    scheduler_.add(next_id_, std::move(job->request.prompt), job->request.untimed_prefix);
    jobs_.emplace(next_id_++, std::move(job));
  }
  arrivals_.clear();
  return !stopping_;
}

void StepLoop::step() {
  std::erase_if(jobs_, [&](const auto& entry) {
    const bool cancelled = entry.second->channel->cancelled();
    if (cancelled) scheduler_.remove(entry.first);
    return cancelled;
  });
  if (scheduler_.idle()) return;

  const Scheduler::Batch& batch = scheduler_.schedule();
  for (const Scheduler::Batch::Part& part : batch.parts) jobs_.at(part.id)->reply.note_step(part.first_position);
  executable_.run(batch.step());
  if (batch.outputs.empty()) return;

  const Buffer logits = executable_.output(0);
  const size_t width = logits.elements / batch.outputs.size();
  float* row = logits.floats();
  for (const Scheduler::Batch::Part& part : batch.parts) {
    if (!part.has_output) continue;
    Job& job = *jobs_.at(part.id);
    Event event = job.reply.advance({row, width});
    row += width;
    const bool finished = event.finish.has_value();
    if (!finished) scheduler_.append(part.id, event.token.value_or(0));
    job.channel->send(std::move(event));
    if (finished) {
      scheduler_.remove(part.id);
      jobs_.erase(part.id);
    }
  }
}

void StepLoop::end_all(const std::string& error) {
  for (const auto& [id, job] : jobs_) {
    scheduler_.remove(id);
    job->channel->send(job->reply.end(Finish::Reason::error, error));
  }
  jobs_.clear();
}

}  // namespace conclave
