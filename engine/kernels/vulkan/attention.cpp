// Sequences with few rows in a step take narrow tiles, and the others wide ones. The two launches run side by side.
// shaders/attention_work.glsl says what rows, tiles, stages and splits are.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numbers>

#include "engine/core/arithmetic.h"
#include "engine/kernels/vulkan/kernels.h"

namespace conclave::vulkan {
namespace {

#include "engine/kernels/vulkan/shaders/attention_args.h"

constexpr int64_t kMostHeadSize = 256;
constexpr int64_t kMostLatentSize = 576;
constexpr int64_t kMostLatent = 512;
constexpr int64_t kLeastPipelineSize = 64;
constexpr int64_t kUnlimited = 1 << 30;

constexpr int64_t kMostSplits = 64;
// A launch with splits has at most this many workgroups, and this much room for their sums.
constexpr int64_t kMostSlots = 2048;
constexpr int64_t kMostPartialWords = 2 << 20;
// The more tiles there are to fill the device, the longer a split must be: by a stage for each so many, up to a limit.
constexpr int64_t kTilesPerSpanStage = 32;
constexpr int64_t kMostSpanStages = 8;

struct Tiling {
  const char* name;
  int64_t rows;
  int64_t keys;  // Of a stage.
  std::optional<FragmentShape> fragment;
};

Tiling narrow_tiling(const Heads& heads) {
  // A latent head has no wide tiles in floats, so these must do for its prompts too.
  const bool thin = heads.queries / heads.keys <= 4 && heads.size <= kMostHeadSize;
  return {"attention", thin ? 4 : 8, kAttentionThreads};
}

// As many rows as leave their queries room in shared memory.
std::optional<Tiling> wide_tiling(const Heads& heads, const DeviceFacts& device) {
  const int64_t rows = heads.size <= 128 ? 32 : 16;
  const auto suits = [](uint32_t extent) { return extent == 8 || extent == 16; };
  if (const auto& shape = device.fragment; shape && suits(shape->m) && suits(shape->n) && suits(shape->k)) {
    return Tiling{"attention (cooperative)", rows, 64, shape};
  }
  if (heads.size > kMostHeadSize) return std::nullopt;
  // An invocation scores two keys for eight rows.
  return Tiling{"attention (wide)", rows, int64_t{kAttentionThreads} * 2 * 8 / rows};
}

const Pipeline* pipeline_for(const Heads& heads, const Tiling& tiling, Setup& setup) {
  const bool coded = heads.format == CacheFormat::q8_0;
  // A pipeline serves all sizes up to its own.
  const int64_t size =
      heads.size > kMostHeadSize ? kMostLatentSize : std::bit_ceil<uint64_t>(std::max(heads.size, kLeastPipelineSize));
  const int64_t value_size = std::min(size, kMostLatent);
  if (!tiling.fragment) return setup.pipeline("attention", {coded, size, value_size, tiling.rows, tiling.keys});
  const auto [m, n, k] = *tiling.fragment;
  return setup.pipeline("attention_cooperative", {coded, size, value_size, tiling.rows, tiling.keys, m, n, k});
}

// The launch for the sequences that have from `least_rows` to `most_rows`.
class TiledAttention {
 public:
  TiledAttention(const Heads& heads, const AttentionArgs& common, const Tiling& tiling, int64_t least_rows,
                 int64_t most_rows, Setup& setup)
      : context_(setup.context),
        tiling_(tiling),
        pipeline_(pipeline_for(heads, tiling, setup)),
        fixed_(common),
        slot_words_(tiling.rows * (round_up(heads.value_size(), 4) + 4)),
        arrivals_(setup.zeroed(std::min(kMostSlots, kMostPartialWords / slot_words_))) {
    fixed_.least_rows = least_rows;
    fixed_.most_rows = most_rows;
    setup.need_scratch(arrivals_.elements * slot_words_);
  }

  void operator()(const Call& call) const {
    const Outline& step = context_.step;
    AttentionArgs args = fixed_;
    const int64_t group = args.group, longest = step.longest_run * group;
    if (longest < args.least_rows || step.shortest_run() * group > args.most_rows) return;

    args.sequences = step.sequences;
    args.most_tiles = divide_up(std::min<int64_t>(longest, args.most_rows), tiling_.rows);
    // The bounds of first_tile_of() in the shader.
    const int64_t tiles = args.key_heads * std::min(int64_t{step.sequences} * args.most_tiles,
                                                    step.tokens * group / tiling_.rows + step.sequences);
    args.span = tiling_.keys * std::clamp<int64_t>(tiles / kTilesPerSpanStage, 1, kMostSpanStages);
    const int64_t spans = divide_up(std::min<int64_t>(step.context, args.window), args.span);
    args.most_splits = std::clamp<int64_t>(arrivals_.elements / tiles, 1, std::min(spans, kMostSplits));
    const int64_t groups = tiles * args.most_splits;
    if (args.most_splits > 1) {
      args.partials = context_.writes(context_.scratch(groups * slot_words_));
      args.arrivals = context_.writes(arrivals_);
    }

    args.queries = context_.reads(call.in[0]);
    args.cache = context_.reads(call.in[1]);
    args.result = context_.shares(call.out[0]);
    args.rows = context_.rows();
    args.runs = context_.runs();
    args.pages = context_.pages();
    context_.launch(tiling_.name, pipeline_, args, Grid::of(groups));
  }

 private:
  Context& context_;
  Tiling tiling_;
  const Pipeline* pipeline_;
  AttentionArgs fixed_;
  int64_t slot_words_;
  Buffer arrivals_;  // One for each slot.
};

}  // namespace

std::optional<std::string> refusal(const ops::Attention& op) {
  const Heads& heads = op.heads;
  const bool large_latent = heads.latent && heads.latent <= kMostLatent && heads.size <= kMostLatentSize;
  if (heads.size <= kMostHeadSize || large_latent) return std::nullopt;
  return fmt::format("its heads have {} values, and Vulkan takes up to {}, or {} with a latent of up to {}", heads.size,
                     kMostHeadSize, kMostLatentSize, kMostLatent);
}

Kernel build(const ops::Attention& op, Setup& setup) {
  const Heads& heads = op.heads;
  std::vector<float> sinks = op.sinks;
  for (float& sink : sinks) sink *= std::numbers::log2e_v<float>;
  const AttentionArgs common{.sinks = setup.upload(sinks),
                             .scale = op.scale * std::numbers::log2e_v<float>,
                             .size = static_cast<uint>(heads.size),
                             .latent = static_cast<uint>(heads.latent),
                             .key_heads = static_cast<uint>(heads.keys),
                             .group = static_cast<uint>(heads.queries / heads.keys),
                             .window = static_cast<uint>(op.window ? std::min(op.window, kUnlimited) : kUnlimited),
                             .windowed = heads.windowed};

  // A sequence takes wide tiles if it fills over half of one.
  const std::optional<Tiling> wide = wide_tiling(heads, setup.context.device);
  const int64_t narrow_rows = wide ? wide->rows / 2 : kUnlimited;
  std::vector<TiledAttention> launches;
  if (common.group <= narrow_rows) launches.emplace_back(heads, common, narrow_tiling(heads), 1, narrow_rows, setup);
  if (wide && setup.capacity.tokens * common.group > narrow_rows) {
    launches.emplace_back(heads, common, *wide, narrow_rows + 1, kUnlimited, setup);
  }
  return [launches](const Call& call) {
    for (const TiledAttention& launch : launches) launch(call);
  };
}

}  // namespace conclave::vulkan
