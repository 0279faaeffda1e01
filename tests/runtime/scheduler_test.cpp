#include "engine/runtime/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>

#include "engine/runtime/pacing.h"
#include "engine/runtime/repeat_drafter.h"

namespace conclave {
namespace {

using Id = Scheduler::Id;
using Part = Scheduler::Batch::Part;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Counts up from `first`.
std::vector<Token> text(Token first, size_t length) {
  std::vector<Token> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

std::vector<Token> operator+(std::vector<Token> left, const std::vector<Token>& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

using Ran = std::tuple<Id, int, int>;  // With the first position and the rows.

// Runs a step in which every output is token 1.
std::vector<Ran> step(Scheduler& scheduler, const Scheduler::Chunk& chunk = {}) {
  std::vector<Ran> ran;
  for (const Part& part : scheduler.schedule(chunk).parts) {
    ran.emplace_back(part.id, part.first_position, part.rows);
    scheduler.commit(part, std::vector<Token>(part.outputs, 1));
  }
  return ran;
}

TEST(Scheduler, ScoresAsManyRowsAsAStepHasLogitsFor) {
  Scheduler scheduler({.step_tokens = 200, .running = 3, .pages = 20, .scored_rows = 40});
  scheduler.add(0, text(0, 100), {.scored = true});
  scheduler.add(1, text(200, 70), {.scored = true});
  scheduler.add(2, text(300, 90), {});
  EXPECT_THAT(step(scheduler), ElementsAre(Ran(1, 0, 31), Ran(2, 0, 90), Ran(0, 0, 11)));
}

TEST(Scheduler, PutsRepliesBeforePromptsAndShortPromptsBeforeLongOnes) {
  Scheduler scheduler({.step_tokens = 16, .running = 3, .pages = 9});
  scheduler.add(0, text(100, 90), {});
  scheduler.add(1, text(200, 14), {});
  scheduler.add(2, text(300, 3), {});
  scheduler.add(3, text(400, 1), {});
  EXPECT_THAT(step(scheduler), ElementsAre(Ran(2, 0, 3), Ran(1, 0, 9), Ran(0, 0, 4)));
  EXPECT_THAT(step(scheduler), ElementsAre(Ran(2, 3, 1), Ran(1, 9, 5), Ran(0, 4, 10)));
  EXPECT_THAT(step(scheduler, {.beside_replies = 5}), ElementsAre(Ran(1, 14, 1), Ran(2, 4, 1), Ran(0, 14, 5)));
}

TEST(Scheduler, LetsSequencesLeaveTheirBordersTogether) {
  Scheduler scheduler({.step_tokens = 8, .running = 2, .pages = 3});
  scheduler.add(0, text(0, 7), {.chunk_border = 6});
  scheduler.add(1, text(0, 7), {.chunk_border = 6});
  EXPECT_THAT(step(scheduler), ElementsAre(Ran(0, 0, 6), Ran(1, 0, 2)));
  EXPECT_THAT(step(scheduler), ElementsAre(Ran(1, 2, 4)));
  EXPECT_THAT(step(scheduler), ElementsAre(Ran(0, 6, 1), Ran(1, 6, 1)));
}

class EachKind : public ::testing::TestWithParam<std::tuple<int, bool>> {
 protected:
  // Runs a request to its end, and gives the position that it started from.
  int serve(const std::vector<Token>& prompt, int reply = 1, const Scheduler::Options& options = {}) {
    scheduler.add(++id, prompt, options);
    const auto [ignored, start, rows] = step(scheduler).at(0);
    for (int end = start + rows; end < std::ssize(prompt) + reply - 1;) end += std::get<2>(step(scheduler).at(0));
    scheduler.remove(id);
    return start;
  }

  Limits limits{1000, 4, 20, std::get<0>(GetParam()), std::get<1>(GetParam()), 8};
  Scheduler scheduler{limits};
  Id id = 0;
};

INSTANTIATE_TEST_SUITE_P(Cache, EachKind, ::testing::Combine(::testing::Values(0, 40), ::testing::Bool()));

TEST_P(EachKind, GoesOnFromPromptsRepliesAndBranches) {
  EXPECT_EQ(serve(text(100, 130), 70), 0);
  EXPECT_EQ(serve(text(100, 130)), 128);
  EXPECT_EQ(serve(text(100, 126) + text(500, 9)), 96) << "a template rewrote the end";
  EXPECT_EQ(serve(text(100, 130) + std::vector<Token>(70, 1) + text(500, 9)), 192);
  EXPECT_EQ(serve(text(100, 40) + text(600, 50)), limits.needs_snapshots() ? 0 : 32);
  EXPECT_EQ(serve(text(100, 40) + text(700, 50)), 32);
}

TEST_P(EachKind, KeepsTenantsAndUncachedRequestsApart) {
  EXPECT_EQ(serve(text(100, 50), 1, {.cache = false}), 0);
  EXPECT_EQ(serve(text(100, 50)), 0);
  EXPECT_EQ(serve(text(100, 50), 1, {.cache = false}), 0);
  EXPECT_EQ(serve(text(100, 50), 1, {.salt = "a"}), 0);
  EXPECT_EQ(serve(text(100, 50), 1, {.salt = "b"}), 0);
  EXPECT_EQ(serve(text(100, 50), 1, {.salt = "a"}), 32);
}

TEST_P(EachKind, EvictsWhatWasUsedLongestAgo) {
  serve(text(1000, 210));
  serve(text(2000, 210));
  serve(text(1000, 210));
  serve(text(3000, 440));
  EXPECT_EQ(serve(text(1000, 210)), 192);
  EXPECT_EQ(serve(text(2000, 210)), 0);
}

TEST_P(EachKind, ComputesACommonPrefixOnce) {
  for (id = 0; id < 4; ++id) scheduler.add(id, text(100, 128) + text(1000 * (1 + id % 3), 50), {});
  int prompt_rows = 0;
  for (int i = 0; i < 6; ++i) {
    for (const auto& [each, first, rows] : step(scheduler)) prompt_rows += first < 178 ? rows : 0;
  }
  EXPECT_EQ(prompt_rows, 128 + 3 * 50 + 18);
}

TEST_P(EachKind, ResumesAPreemptedSequenceFromTheCache) {
  scheduler.add(0, text(1000, 310), {});
  scheduler.add(1, text(2000, 270), {});
  while (scheduler.preemptions() == 0) step(scheduler);
  EXPECT_THAT(step(scheduler), ElementsAre(::testing::FieldsAre(0, ::testing::_, 1)));
  scheduler.remove(0);
  EXPECT_THAT(step(scheduler), ElementsAre(Ran(1, 288, 1)));
}

// Stands in for a model. Whatever it writes for a position is a digest of the salt and the tokens up to there, and it
// checks all that a row reads against the row's own tokens. A spoiled token ruins everything that its part writes, as a
// NaN may.
class Simulation {
 public:
  struct Totals {
    int64_t preemptions = 0, reused = 0, accepted = 0, rejected = 0, retried = 0;
  };

  Simulation(unsigned seed, Totals& totals) : random_(seed), totals_(totals) {}

  void run() {
    for (int step = 0; step < 150; ++step) {
      for (int burst = below(8) ? 0 : 1 + below(3); burst > 0; --burst) arrive();
      if (!live_.empty() && below(25) == 0) remove(std::next(live_.begin(), below(live_.size()))->first);
      if (!live_.empty()) run_step();
    }
    for (int step = 0; !live_.empty(); ++step) {
      require(step < 100'000, "the requests never end");
      run_step();
    }
    const PrefixCache::Usage usage = scheduler_.usage();
    require(scheduler_.idle() && usage.leased_pages == 0, "pages leaked");
    require(usage.slots == (limits_.recurrent ? usage.snapshots : 0), "slots leaked");
    totals_.preemptions += scheduler_.preemptions();
    // A request that needs the whole pool leaves nothing else.
    scheduler_.add(next_id_, std::vector<Token>(limits_.pages * kPageTokens), {.cache = false});
    scheduler_.schedule({});
    scheduler_.remove(next_id_);
    const PrefixCache::Usage rest = scheduler_.usage();
    require(rest.leased_pages + rest.kept_pages + rest.window_pages + rest.slots + rest.snapshots == 0, "state leaked");
  }

 private:
  using Digest = uint64_t;
  static constexpr Digest kRuined = 1;
  static constexpr Token kSpoiled = 99;

  struct Sequence {
    std::vector<Token> tokens;
    int final_length;
    int tenant;
    bool cached;
    int unscored = 0;  // Of the prompt's rows before its last, which are to be scored in order.
    bool started = false;
    int idle_steps = 0;
  };

  static void require(bool condition, const char* fault) {
    if (!condition) throw std::logic_error(fault);
  }
  static Digest mix(Digest digest, Token token) { return (digest + token + 1) * 0x9E3779B97F4A7C15 + (digest >> 29); }
  static Token sample(Digest digest) { return (digest >> 40) % 50; }
  static Digest digest_of(const Sequence& sequence) {
    return std::accumulate(sequence.tokens.begin(), sequence.tokens.end(), Digest(sequence.tenant), mix);
  }
  int below(size_t bound) { return random_() % bound; }

  Limits random_limits() {
    const int step_tokens = 1 + below(below(4) ? 120 : 4);
    return {step_tokens,   1 + below(std::min(step_tokens, 6)),
            1 + below(10), below(2) ? 1 + below(70) : 0,
            below(2) == 0, below(7),
            below(20),     below(2) * below(60)};
  }

  // Most prompts begin like an earlier conversation.
  void arrive() {
    const int room = limits_.pages * kPageTokens;
    std::vector<Token> tokens =
        below(4) && !past_.empty() ? past_.rbegin()[below(std::min<size_t>(past_.size(), 4))] : std::vector<Token>();
    if (below(2)) tokens.resize(below(tokens.size() + 1));
    for (int more = tokens.empty() + below(2) * below(90); more > 0; --more) tokens.push_back(below(50));
    tokens.resize(std::min<int>(tokens.size(), room));
    past_.push_back(tokens);
    if (below(12) == 0) tokens.back() = kSpoiled;
    const int length = std::ssize(tokens);
    const Sequence sequence{tokens, std::min(length + below(70), room), below(6) == 0, below(8) > 0,
                            below(5) ? 0 : length - 1};
    live_[next_id_] = sequence;
    scheduler_.add(
        next_id_++, tokens,
        {sequence.cached, std::string(sequence.tenant, 't'), below(12) ? 0 : below(length), sequence.unscored > 0});
  }

  void remove(Id id) {
    scheduler_.remove(id);
    live_.erase(id);
  }

  static Digest& cell(std::vector<Digest>& pool, const int32_t* table, int position) {
    return pool.at(table[position / kPageTokens] * kPageTokens + position % kPageTokens);
  }

  // For each row, the digest that it would sample from.
  std::vector<Digest> compute(const Part& part, std::span<const Row> rows) {
    Sequence& sequence = live_.at(part.id);
    if (!std::exchange(sequence.started, true)) {
      require(sequence.cached || part.first_position == 0, "an uncached request read the cache");
      totals_.reused += part.first_position;
    }
    const Row& first = rows.front();
    bool ruined = std::ranges::find(rows, kSpoiled, &Row::token) != rows.end();
    const auto read = [&](Digest found, Digest wanted, const char* fault) {
      ruined |= found == kRuined;
      require(found == wanted || found == kRuined, fault);
    };
    Digest digest = sequence.tenant;
    for (int p = 0; p < part.first_position; ++p) {
      digest = mix(digest, sequence.tokens.at(p));
      read(cell(pages_, first.pages, p), digest, "a page is wrong");
      if (p > part.first_position - limits_.window)
        read(cell(windows_, first.window_pages, p), digest, "a window is wrong");
    }
    if (limits_.recurrent && part.first_position > 0) read(slots_.at(first.slot), digest, "a state is wrong");

    std::vector<Digest> results;
    for (const Row& row : rows) {
      require(row.position == part.first_position + std::ssize(results), "rows are out of order");
      digest = mix(digest, row.token);
      results.push_back(ruined ? kRuined : digest);
      cell(pages_, row.pages, row.position) = slots_.at(row.slot) = results.back();
      if (limits_.window) cell(windows_, row.window_pages, row.position) = results.back();
    }
    return results;
  }

  void check_writers_are_alone(const Scheduler::Batch& batch) const {
    for (const bool windowed : {false, true}) {
      if (windowed && !limits_.window) break;
      std::map<int32_t, std::pair<int, bool>> uses;  // By page: its sequences, and whether one writes.
      for (const Part& part : batch.parts) {
        const int32_t* table = batch.rows[part.first_row].page_table(windowed);
        const int start = windowed ? std::max<int>(part.first_position - limits_.window + 1, 0) : 0;
        for (int page = start / kPageTokens; page * kPageTokens < part.first_position + part.rows; ++page) {
          auto& [users, written] = uses[table[page]];
          written |= page >= part.first_position / kPageTokens;
          require(++users == 1 || !written, "a shared page is written");
        }
      }
    }
  }

  void run_step() {
    const Scheduler::Batch& batch = scheduler_.schedule({1 + below(150), 1 + below(60)});
    require(!batch.rows.empty() && std::ssize(batch.rows) <= capacity_.tokens, "the step has the wrong size");
    require(std::ssize(batch.outputs) <= capacity_.outputs && scheduler_.running() <= limits_.running, "too many run");
    check_writers_are_alone(batch);
    // The oldest waits only for those that passed it while it was a follower, or at its border.
    require(++live_.begin()->second.idle_steps < 400 * limits_.running, "the oldest starves");

    for (const auto [from, to] : batch.copies) slots_.at(to) = slots_.at(from);
    std::vector<Digest> results;
    for (const Part& part : batch.parts) {
      const std::vector<Digest> own = compute(part, std::span(batch.rows).subspan(part.first_row, part.rows));
      results.insert(results.end(), own.begin(), own.end());
      live_.at(part.id).idle_steps = 0;
    }
    std::span outputs(batch.outputs);
    for (const Part& part : batch.parts) {
      check_scores(part, outputs.first(part.scored), batch.rows);
      commit(part, outputs.subspan(part.scored, part.outputs), batch.rows, results);
      outputs = outputs.subspan(part.scored + part.outputs);
    }
    require(outputs.empty(), "an output has no part");
  }

  void check_scores(const Part& part, std::span<const int32_t> scored, std::span<const Row> rows) const {
    const Sequence& sequence = live_.at(part.id);
    require(part.outputs == 0 ? part.scored <= sequence.unscored : part.scored == sequence.unscored, "a score is lost");
    int next = std::ssize(sequence.tokens) - 1 - sequence.unscored;
    for (const int32_t row : scored) require(rows[row].position == next++, "a score is out of turn");
  }

  void commit(const Part& part, std::span<const int32_t> outputs, std::span<const Row> rows,
              std::span<const Digest> results) {
    Sequence& sequence = live_.at(part.id);
    std::vector<Token> sampled;
    for (const int32_t row : outputs) {
      if (!sampled.empty() && rows[row].token != sampled.back()) break;
      if (results[row] == kRuined) {
        if (scheduler_.distrust(part.id, sampled)) {
          ++totals_.retried;
          return;
        }
        require(std::ranges::count(sequence.tokens, kSpoiled) > 0, "a sound request failed");
        return remove(part.id);
      }
      require(results[row] == digest_of(sequence), "the output is not that of a run alone");
      sampled.push_back(sample(results[row]));
      sequence.tokens.push_back(sampled.back());
    }
    scheduler_.commit(part, sampled);
    sequence.unscored -= part.scored;
    if (sampled.empty()) return;
    totals_.accepted += sampled.size() - 1;
    totals_.rejected += outputs.size() - sampled.size();
    const int room = sequence.final_length - std::ssize(sequence.tokens);
    if (room < 0) {
      past_.push_back(sequence.tokens);
      return remove(part.id);
    }
    std::vector<Token> draft(std::min(below(2) * below(kLongestDraft + 1), room));
    Digest digest = digest_of(sequence);
    for (Token& token : draft) {
      token = sample(digest) + (below(8) == 0);
      digest = mix(digest, token);
    }
    scheduler_.propose(part.id, draft);
  }

  std::mt19937 random_;
  Totals& totals_;
  Limits limits_ = random_limits();
  Sizes capacity_ = limits_.capacity();
  Scheduler scheduler_{limits_};
  std::vector<Digest> pages_ = std::vector<Digest>(capacity_.cache_tokens);
  std::vector<Digest> windows_ = std::vector<Digest>(capacity_.window_tokens);
  std::vector<Digest> slots_ = std::vector<Digest>(capacity_.sequences);
  std::map<Id, Sequence> live_;
  std::vector<std::vector<Token>> past_;
  Id next_id_ = 0;
};

TEST(Scheduler, KeepsEverySequenceRightUnderRandomTraffic) {
  Simulation::Totals totals;
  for (unsigned seed = 0; seed < 200; ++seed) ASSERT_NO_THROW(Simulation(seed, totals).run()) << "seed " << seed;
  EXPECT_GT(totals.preemptions, 100);
  EXPECT_GT(totals.reused, 15'000);
  EXPECT_GT(totals.accepted, 5000);
  EXPECT_GT(totals.rejected, 5000);
  EXPECT_GT(totals.retried, 5);
}

TEST(ChunkPacer, SizesChunksByTimeAboveAFloor) {
  const auto after = [](bool has_experts, double rows_per_second) {
    ChunkPacer pacer(has_experts);
    pacer.note(512, 512 / rows_per_second);
    pacer.note(3, 1);
    return pacer.chunk();
  };
  EXPECT_THAT(after(true, 100), ::testing::FieldsAre(1024, 256));
  EXPECT_THAT(after(true, 25), ::testing::FieldsAre(384, 256));
  EXPECT_THAT(after(true, 1), ::testing::FieldsAre(256, 256));
  EXPECT_THAT(after(false, 100), ::testing::FieldsAre(512, 64));
  EXPECT_THAT(after(true, 30'001), ::testing::FieldsAre(120'000, 1472));
}

TEST(ChunkPacer, TakesAsManyRowsAsHideTheDisk) {
  const auto settled = [](double reading_seconds) {
    ChunkPacer pacer(true, 4096);
    for (int step = 0; step < 40; ++step) {
      const int64_t rows = pacer.chunk().beside_replies;
      const double computing = rows / 100.0, seconds = std::max(computing, reading_seconds);
      pacer.note(rows, seconds, seconds - computing);
    }
    return pacer.chunk();
  };
  EXPECT_THAT(settled(100), ::testing::FieldsAre(4096, 4096));
  EXPECT_NEAR(settled(20).alone, 2000, 400);
  EXPECT_THAT(settled(1), ::testing::FieldsAre(1024, 256));
}

TEST(DraftPacer, DraftsWhatPaysAtTheMeasuredCost) {
  const auto length = [](double row_cost, float chance) {
    DraftPacer pacer(false);
    for (int round = 0; round < 30; ++round) {
      for (const int drafts : {0, 1, 3, 7, 15}) pacer.note(1, 1 + drafts, 1 + drafts, 1 + drafts * row_cost);
    }
    return pacer.length(std::vector<float>(kLongestDraft, chance));
  };
  EXPECT_EQ(length(0.05, 0.95F), 15);
  EXPECT_EQ(length(0.5, 0.9F), 3);
  EXPECT_EQ(length(0.5, 0.5F), 0);
  EXPECT_EQ(length(1, 1), 0);
  EXPECT_EQ(DraftPacer(false).length(std::vector<float>(3, 1)), 0) << "nothing is measured yet";
}

TEST(RepeatDrafter, FollowsARepeatThroughEdits) {
  RepeatDrafter drafter(text(100, 200));
  const auto after = [&](const std::vector<Token>& tokens) {
    for (const Token token : tokens) drafter.append(token);
    return drafter.draft(3);
  };
  EXPECT_THAT(after({7}).tokens, IsEmpty());
  const Draft unsure = after(text(110, 2)), sure = after(text(112, 40));
  EXPECT_EQ(unsure.tokens, text(112, 3));
  EXPECT_EQ(sure.tokens, text(152, 3));
  EXPECT_LT(unsure.chances.at(0), 0.4);
  EXPECT_GT(sure.chances.at(0), 0.9);
  EXPECT_EQ(after({8, 9, 153}).tokens, text(154, 3)) << "a replacement";
  EXPECT_EQ(after(text(154, 10) + text(169, 1)).tokens, text(170, 3)) << "a deletion";
  EXPECT_THAT(after({1, 2, 1, 2, 1, 2, 1}).tokens, ElementsAre(2, 1, 2));
}

}  // namespace
}  // namespace conclave
