#include "engine/runtime/logit_reader.h"

#include <numeric>

#include "engine/core/error.h"
#include "engine/models/model.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/disk_fit.h"
#include "engine/runtime/placed_model.h"

namespace conclave {
namespace {

// Enough to read the weights seldom. With 200,000 tokens in the vocabulary, they take 200 MB.
constexpr int64_t kMostOutputs = 256;

}  // namespace

LogitReader::LogitReader(const EngineOptions& options, const Checkpoint& checkpoint) {
  const Model model = build_model(checkpoint);
  vocabulary_size_ = model.vocabulary_size;
  // With one sequence, windowed layers may as well keep every position.
  const CacheOptions cache{cache_format_named(options.cache_format), false};
  EngineOptions settled = with_threads(options);
  settled.parallel = 1;
  settled.cache_tokens = options.context;
  settled.speculation = false;
  std::optional<PlacedModel> placed;
  use_device(options.device, settled.threads, options.notice, [&](ChosenDevice device) {
    PlacementOrder order = order_for_serving(checkpoint, model, settled, device.other_gpus);
    order.cache = cache;
    Placement placement = place(order, *device.backend);
    Limits limits = placement.fit.limits;
    limits.window = 0;
    limits.snapshots = 0;
    capacity_ = limits.capacity();
    capacity_.outputs = std::min(capacity_.outputs, kMostOutputs);
    pages_.resize(limits.pages);
    keep_on_disk(*device.backend, placement.fit.disk);
    placed.emplace(std::move(placement), *device.backend, device.name, capacity_, settled);
    backend_ = std::move(device.backend);
  });
  executable_.emplace(std::move(*placed).finish());
  std::iota(pages_.begin(), pages_.end(), 0);
}

std::span<const float> LogitReader::step(std::span<const Token> tokens, int64_t position, int64_t outputs) {
  const int64_t end = position + std::ssize(tokens);
  if (end > capacity_.cache_tokens) fail("{} tokens exceed the context of {}", end, capacity_.cache_tokens);
  std::vector<Row> rows;
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary_size_) {
      fail("the text has token {}, but the model's ids are 0 to {}", token, vocabulary_size_ - 1);
    }
    rows.push_back({token, static_cast<int32_t>(position++), pages_.data()});
  }
  std::vector<int32_t> wanted(outputs);
  std::iota(wanted.begin(), wanted.end(), std::ssize(rows) - outputs);
  executable_->run({rows, wanted});
  if (outputs == 0) {
    executable_->queue().finish();
    return {};
  }
  const Buffer logits = executable_->output(0);
  return {logits.floats(), static_cast<size_t>(logits.elements)};
}

}  // namespace conclave
