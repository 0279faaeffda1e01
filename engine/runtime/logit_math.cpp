#include "engine/runtime/logit_math.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "engine/core/error.h"

namespace conclave {
namespace {

// Four lanes are in the baseline of x86-64 and arm64 alike, and a fixed width keeps sums the same on both.
using Floats = float __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));

constexpr size_t kLanes = 4;
constexpr size_t kBlock = 128;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Floats load(const float* from) {
  Floats lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

Floats larger(Floats a, Floats b) { return a > b ? a : b; }

// Passes `visit` each run of kBlock logits, the last one filled up with -inf.
template <class Visit>
void for_each_block(std::span<const float> logits, Visit visit) {
  for (; logits.size() >= kBlock; logits = logits.subspan(kBlock)) visit(logits.data());
  if (logits.empty()) return;
  std::array<float, kBlock> last;
  last.fill(-kInfinity);
  std::ranges::copy(logits, last.begin());
  visit(last.data());
}

// x = n ln 2 + r, and e^r is its Taylor series: within 3e-7 of the truth.
inline Floats exp_lanes(Floats x) {
  constexpr float kRound = 0x1.8p23f;  // Adding it leaves a whole number in the lowest bits.
  const Floats rounded = x * 1.44269504f + kRound;
  const Floats n = rounded - kRound;
  const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const Floats square = r * r;
  const Floats high = (1 / 24.0f + r * (1 / 120.0f)) + square * (1 / 720.0f);
  const Floats series = (1.0f + r) + square * ((0.5f + r * (1 / 6.0f)) + square * high);
  const Bits scaled = std::bit_cast<Bits>(series) + (std::bit_cast<Bits>(rounded) << 23);
  return std::bit_cast<Floats>(scaled & std::bit_cast<Bits>(x >= -80.0f));
}

}  // namespace

float portable_exp(float x) { return exp_lanes(Floats{x})[0]; }

double sum_of_exps(std::span<const float> logits, float highest, float scale) {
  double total = 0;
  for_each_block(logits, [&](const float* block) {
    Floats sum{};
    for (size_t i = 0; i < kBlock; i += kLanes) sum += exp_lanes((load(block + i) - highest) * scale);
    total += (sum[0] + sum[1]) + (sum[2] + sum[3]);
  });
  return total;
}

void LogitScan::scan(std::span<const float> logits) {
  logits_ = logits;
  maxima_.clear();
  found_.reserve(logits.size());  // Pages that are never touched cost nothing.
  ranked_.reserve(logits.size());
  Bits sound = ~Bits{};
  for_each_block(logits, [&](const float* block) {
    Floats most = load(block);
    for (size_t i = 0; i < kBlock; i += 4 * kLanes) {
      const Floats a = load(block + i), b = load(block + i + kLanes);
      const Floats c = load(block + i + 2 * kLanes), d = load(block + i + 3 * kLanes);
      most = larger(most, larger(larger(a, b), larger(c, d)));
      sound &= std::bit_cast<Bits>((a < kInfinity) & (b < kInfinity) & (c < kInfinity) & (d < kInfinity));
    }
    maxima_.push_back(std::max({most[0], most[1], most[2], most[3]}));
  });
  if (!(sound[0] & sound[1] & sound[2] & sound[3])) {
    const auto bad = std::ranges::find_if_not(logits, [](float logit) { return logit < kInfinity; });
    fail("the logit of token {} is {}", bad - logits.begin(), std::isnan(*bad) ? "NaN" : "infinite");
  }
  highest_ = maxima_.empty() ? -kInfinity : std::ranges::max(maxima_);
  if (highest_ == -kInfinity) fail("no token can be chosen: all are banned");
}

Token LogitScan::best() const {
  const auto block = logits_.begin() + (std::ranges::find(maxima_, highest_) - maxima_.begin()) * kBlock;
  return static_cast<Token>(std::find(block, logits_.end(), highest_) - logits_.begin());
}

std::vector<Candidate>& LogitScan::at_least(float floor) {
  floor = std::max(floor, std::numeric_limits<float>::lowest());
  found_.clear();
  for (size_t block = 0; block < maxima_.size(); ++block) {
    if (maxima_[block] < floor) continue;
    const size_t end = std::min((block + 1) * kBlock, logits_.size());
    for (size_t id = block * kBlock; id < end; ++id) {
      if (logits_[id] >= floor) found_.push_back({static_cast<Token>(id), logits_[id]});
    }
  }
  return found_;
}

std::vector<Candidate>& LogitScan::top(size_t count) {
  if (count == 0) return at_least(kInfinity);
  // At least `count` logits reach the count-th highest of the maxima.
  float floor = -kInfinity;
  if (count <= maxima_.size()) {
    ranked_maxima_ = maxima_;
    std::ranges::nth_element(ranked_maxima_, ranked_maxima_.begin() + count - 1, std::greater());
    floor = ranked_maxima_[count - 1];
  }
  if (at_least(floor).size() <= count) return found_;
  ranked_ = found_;
  std::ranges::nth_element(ranked_, ranked_.begin() + count - 1, kRanksBefore);
  std::erase_if(found_, [&](const Candidate& candidate) { return kRanksBefore(ranked_[count - 1], candidate); });
  return found_;
}

}  // namespace conclave
