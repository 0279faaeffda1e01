#include "engine/runtime/expert_stream.h"

#include <algorithm>
#include <chrono>
#include <numeric>

namespace conclave {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kTaskColumns = 256;

bool same_kind(const Experts& a, const Experts& b) {
  const auto form = [](const Linear& l) {
    return std::tuple(l.weight.format, l.weight.rows, l.weight.columns, l.bias.empty());
  };
  const auto numbers = [](const Activation& f) { return std::tuple(f.sharpness, f.limit, f.up_offset, f.rectify); };
  return a.gate.has_value() == b.gate.has_value() && (!a.gate || form(*a.gate) == form(*b.gate)) &&
         form(a.up) == form(b.up) && form(a.down) == form(b.down) && numbers(a.activation) == numbers(b.activation);
}

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

}  // namespace

ExpertStream::Slots::Slots(std::span<const Experts> layers, int count) {
  for (const Experts& layer : layers) {
    const auto kind = std::ranges::find_if(kinds, [&](const Experts& each) { return same_kind(each, layer); });
    kind_of_layer.push_back(kind - kinds.begin());
    if (kind != kinds.end()) continue;
    std::vector<int>& ids = held.emplace_back(std::min(count, layer.count()));
    std::iota(ids.begin(), ids.end(), 0);
    kinds.emplace_back(layer.only(ids)).top_k = 1;
  }
}

ExpertStream::ExpertStream(ExpertPlace& cpu, ThreadPool& threads, std::unique_ptr<Backend> gpu,
                           std::span<const Experts> layers, int slots, int64_t most_rows, Fusion fusion,
                           const StreamingCosts& known)
    : cpu_(cpu),
      threads_(threads),
      gpu_(std::move(gpu)),
      slots_(layers, slots),
      layers_(layers.begin(), layers.end()),
      most_rows_(most_rows),
      shard_(*gpu_, slots_.kinds, slots_.held, most_rows, fusion),
      costs_(known) {
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Experts& kind = slots_.kinds[slots_.kind_of_layer[i]];
    if (kind.gate) layers_[i].gate->weight.name = kind.gate->weight.name;
    layers_[i].up.weight.name = kind.up.weight.name;
    layers_[i].down.weight.name = kind.down.weight.name;
  }
}

ExpertStream::Wave ExpertStream::next_wave(std::span<const int> experts) const {
  const size_t most = std::min(experts.size(), slots_.held[slots_.kind_of_layer[work_.layer]].size());
  size_t count = 0;
  for (int64_t rows = 0; count < most && (rows += rows_of_expert_[experts[count]]) <= most_rows_;) ++count;
  return experts.first(count);
}

void ExpertStream::load(Wave wave) {
  for (int slot = 0; slot < std::ssize(wave); ++slot) gpu_->load_expert(layers_[work_.layer], wave[slot], slot);
}

void ExpertStream::begin(Wave wave) {
  const int64_t width = layers_[work_.layer].width(), top_k = layers_[work_.layer].top_k;
  tokens_.clear();
  ids_.clear();
  weights_.clear();
  for (size_t choice = 0; choice < cpu_ids_.size(); ++choice) {
    const auto slot = std::ranges::find(wave, cpu_ids_[choice]);
    if (slot == wave.end()) continue;
    cpu_ids_[choice] = kAbsentExpert;
    tokens_.push_back(choice / top_k);
    ids_.push_back(slot - wave.begin());
    weights_.push_back(work_.weights[choice]);
  }
  x_.resize(tokens_.size() * width);
  threads_.run(std::ssize(tokens_),
               [&](int64_t row, int) { std::copy_n(&work_.x[tokens_[row] * width], width, &x_[row * width]); });
  shard_.start({slots_.kind_of_layer[work_.layer], std::ssize(tokens_), x_, ids_, weights_});
}

// A token may have several rows, so the threads share out the columns.
void ExpertStream::end(std::span<float> sums) {
  const int64_t width = layers_[work_.layer].width();
  const std::span<const float> results = shard_.results();
  threads_.run(divide_up(width, kTaskColumns), [&](int64_t task, int) {
    const int64_t first = task * kTaskColumns, count = std::min(kTaskColumns, width - first);
    for (size_t row = 0; row < tokens_.size(); ++row) {
      float* sum = &sums[tokens_[row] * width + first];
      std::transform(sum, sum + count, &results[row * width + first], sum, std::plus());
    }
  });
}

// Each wave is sent while the one before it is computed.
void ExpertStream::stream(std::span<const int> experts, std::span<float> sums) {
  Wave wave = next_wave(experts);
  load(wave);
  while (!wave.empty()) {
    begin(wave);
    experts = experts.subspan(wave.size());
    wave = next_wave(experts);
    load(wave);
    end(sums);
  }
}

void ExpertStream::add_to(std::span<float> sums) {
  const Experts& layer = layers_[work_.layer];
  cpu_ids_.assign(work_.ids.begin(), work_.ids.end());
  rows_of_expert_.assign(layer.count(), 0);
  for (const int32_t id : work_.ids) {
    if (id != kAbsentExpert) ++rows_of_expert_[id];
  }
  if (const std::vector<int> chosen = costs_.choose(rows_of_expert_); !chosen.empty()) {
    const Clock::time_point start = Clock::now();
    stream(chosen, sums);
    costs_.note_streamed(std::ssize(chosen), seconds_since(start) / layer.bytes_each());
    streamed_ += std::ssize(chosen);
    for (const int id : chosen) rows_of_expert_[id] = 0;
  }
  const Clock::time_point start = Clock::now();
  cpu_.start({work_.layer, work_.rows, work_.x, cpu_ids_, work_.weights});
  cpu_.add_to(sums);
  costs_.note_cpu(layer.count() - std::ranges::count(rows_of_expert_, 0),
                  std::reduce(rows_of_expert_.begin(), rows_of_expert_.end()),
                  seconds_since(start) / layer.bytes_each());
}

}  // namespace conclave
