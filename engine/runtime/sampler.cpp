#include "engine/runtime/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/core/error.h"

namespace conclave {
namespace {

// Top-p adds up weights in fixed point, where the order that a library's selection leaves them in cannot matter.
constexpr double kUnitMass = 0x1p38;

uint64_t mass_of(std::span<const Candidate> candidates, float highest) {
  uint64_t mass = 0;
  for (const Candidate& each : candidates) mass += static_cast<int64_t>(portable_exp(each.logit - highest) * kUnitMass);
  return mass;
}

// The logit of a token that is `ratio` times as likely as the best.
float logit_at(double ratio, float highest) { return static_cast<float>(highest + std::log(ratio)); }

uint64_t fresh_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

void require(bool holds, std::string_view field, std::string_view rule, float value) {
  if (!holds) fail("{} must be {}, not {}", field, rule, value);
}

}  // namespace

void validate(const Sampling& s, size_t vocabulary_size) {
  require(s.temperature >= 0 && std::isfinite(s.temperature), "temperature", "finite and at least 0", s.temperature);
  require(s.top_p >= 0 && s.top_p <= 1, "top_p", "between 0 and 1", s.top_p);
  require(s.min_p >= 0 && s.min_p <= 1, "min_p", "between 0 and 1", s.min_p);
  require(s.repeat_penalty > 0 && std::isfinite(s.repeat_penalty), "repeat_penalty", "finite and above 0",
          s.repeat_penalty);
  require(s.repeat_last_n >= -1, "repeat_last_n", "at least -1", s.repeat_last_n);
  require(std::isfinite(s.presence_penalty), "presence_penalty", "finite", s.presence_penalty);
  require(std::isfinite(s.frequency_penalty), "frequency_penalty", "finite", s.frequency_penalty);
  for (const auto& [token, bias] : s.logit_bias) {
    if (token < 0 || static_cast<size_t>(token) >= vocabulary_size) {
      fail("logit_bias names token {}, but the vocabulary has {} tokens", token, vocabulary_size);
    }
    require(bias < std::numeric_limits<float>::infinity(), "logit_bias", "finite or -inf", bias);
  }
}

void Sampler::Tally::reserve(size_t vocabulary_size) {
  places_.resize(vocabulary_size);
  entries_.reserve(vocabulary_size);
}

void Sampler::Tally::add(Token token) {
  if (places_[token] == 0) {
    entries_.emplace_back(token, 0);
    places_[token] = entries_.size();
  }
  ++entries_[places_[token] - 1].second;
}

Sampler::Sampler(const Sampling& sampling, std::span<const Token> prompt)
    : sampling_(sampling), random_(sampling.seed ? *sampling.seed : fresh_seed()) {
  if (!penalizes_repeats()) return;
  if (sampling.repeat_last_n > 0) prompt = prompt.last(std::min<size_t>(prompt.size(), sampling.repeat_last_n));
  prompt_.assign(prompt.begin(), prompt.end());
}

Token Sampler::sample(std::span<float> logits) {
  if (vocabulary_size_ == 0) prepare(logits.size());
  if (logits.size() != vocabulary_size_) fail("a reply got {} logits after {}", logits.size(), vocabulary_size_);
  adjust(logits);
  const Token token = choose(logits);
  if (penalizes_repeats()) remember(token);
  if (penalizes_reply()) generated_.add(token);
  return token;
}

// The first logits tell how large the tables must be.
void Sampler::prepare(size_t vocabulary_size) {
  validate(sampling_, vocabulary_size);
  vocabulary_size_ = vocabulary_size;
  ranked_.reserve(vocabulary_size);
  if (penalizes_reply()) generated_.reserve(vocabulary_size);
  if (!penalizes_repeats()) return;
  recent_.reserve(vocabulary_size);
  window_.reserve(std::clamp(sampling_.repeat_last_n, 0, 1 << 20));
  for (const Token token : std::exchange(prompt_, {})) {
    if (static_cast<size_t>(token) < vocabulary_size) remember(token);
  }
}

void Sampler::remember(Token token) {
  recent_.add(token);
  if (sampling_.repeat_last_n < 0) return;
  if (std::ssize(window_) < sampling_.repeat_last_n) return window_.push_back(token);
  recent_.remove(std::exchange(window_[oldest_], token));
  oldest_ = (oldest_ + 1) % window_.size();
}

void Sampler::adjust(std::span<float> logits) const {
  for (const auto& [token, bias] : sampling_.logit_bias) logits[token] += bias;
  for (const auto& [token, count] : recent_.entries()) {
    float& logit = logits[token];
    if (count > 0) logit = logit > 0 ? logit / sampling_.repeat_penalty : logit * sampling_.repeat_penalty;
  }
  for (const auto& [token, count] : generated_.entries()) {
    logits[token] -= count * sampling_.frequency_penalty + sampling_.presence_penalty;
  }
}

Token Sampler::choose(std::span<float> logits) {
  scan_.scan(logits);
  if (sampling_.temperature == 0 || sampling_.top_k == 1) return scan_.best();
  if (sampling_.top_k <= 0 && sampling_.top_p == 1 && sampling_.min_p == 0) return static_cast<Token>(draw(logits));
  const std::span<const Candidate> candidates = filter(logits);
  std::ranges::transform(candidates, logits.begin(), &Candidate::logit);
  return candidates[draw(logits.first(candidates.size()))].token;
}

// Each filter keeps the best so many, so min-p may as well run before top-p, once that knows its total.
std::span<const Candidate> Sampler::filter(std::span<const float> logits) {
  const float highest = scan_.highest();
  const double top_p = sampling_.top_p;
  float floor = logit_at(sampling_.min_p, highest);
  double total = 0;
  std::vector<Candidate>* candidates = nullptr;
  if (sampling_.top_k > 0) {
    candidates = &scan_.top(sampling_.top_k);
    total = mass_of(*candidates, highest);
    std::erase_if(*candidates, [&](const Candidate& each) { return each.logit < floor; });
  } else {
    if (top_p < 1) {
      const double sum = sum_of_exps(logits, highest);
      total = sum * kUnitMass;
      // All the tokens under this floor together weigh less than top-p leaves out.
      floor = std::max(floor, logit_at(0.99 * (1 - top_p) * sum / logits.size(), highest));
    }
    candidates = &scan_.at_least(floor);
  }
  if (top_p < 1) keep_nucleus(*candidates, top_p * total);
  return *candidates;
}

// Keeps the fewest of the best that reach `mass`. Halving by selection finds the last of them in linear time.
void Sampler::keep_nucleus(std::vector<Candidate>& candidates, double mass) {
  ranked_ = candidates;
  std::span<Candidate> undecided = ranked_;
  uint64_t kept = 0;
  while (undecided.size() > 1) {
    const size_t half = undecided.size() / 2;
    std::ranges::nth_element(undecided, undecided.begin() + half, kRanksBefore);
    const uint64_t with_half = kept + mass_of(undecided.first(half), scan_.highest());
    if (with_half >= mass) {
      undecided = undecided.first(half);
    } else {
      undecided = undecided.subspan(half);
      kept = with_half;
    }
  }
  std::erase_if(candidates, [&](const Candidate& each) { return kRanksBefore(undecided.front(), each); });
}

// An index, drawn by the softmax at the temperature: first a stretch by its sum, then a logit within it.
size_t Sampler::draw(std::span<const float> logits) {
  constexpr size_t kStretch = 1024;
  const float highest = scan_.highest();
  const float scale = std::min(1 / sampling_.temperature, std::numeric_limits<float>::max());
  // The standard fixes the generator's numbers, but not what its distributions make of them.
  double rest = static_cast<double>(random_() >> 11) * 0x1p-53 * sum_of_exps(logits, highest, scale);
  const auto pick = [&](size_t count, auto weight_of) {
    size_t chosen = 0;  // Should rounding leave some of the draw over, it is the last that has any weight.
    for (size_t i = 0; i < count; ++i) {
      const double weight = weight_of(i);
      if (weight > 0) chosen = i;
      if (rest < weight) break;
      rest -= weight;
    }
    return chosen;
  };
  const auto stretch = [&](size_t i) {
    return logits.subspan(i * kStretch, std::min(kStretch, logits.size() - i * kStretch));
  };
  const size_t outer = pick((logits.size() + kStretch - 1) / kStretch,
                            [&](size_t i) { return sum_of_exps(stretch(i), highest, scale); });
  const std::span<const float> inner = stretch(outer);
  return outer * kStretch + pick(inner.size(), [&](size_t i) { return portable_exp((inner[i] - highest) * scale); });
}

Logprobs top_logprobs(std::span<const float> logits, int count) {
  thread_local LogitScan scan;
  scan.scan(logits);
  Logprobs result{.log_sum = logit_at(sum_of_exps(logits, scan.highest()), scan.highest())};
  std::vector<Candidate>& best = scan.top(std::max(count, 0));
  std::ranges::sort(best, kRanksBefore);
  result.top.reserve(best.size());
  for (const Candidate& each : best) result.top.push_back({each.token, each.logit - result.log_sum});
  return result;
}

}  // namespace conclave
