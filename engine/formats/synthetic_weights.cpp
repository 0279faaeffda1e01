#include "engine/formats/synthetic_weights.h"

#include <algorithm>
#include <cstring>

#include "engine/core/arithmetic.h"
#include "engine/core/blocks.h"
#include "engine/core/error.h"

namespace conclave {
namespace {

using Random = std::mt19937_64;

constexpr int64_t kPoolBytes = 1 << 18;  // Rows overlap as far as it takes to fit this, but lie a block apart at least.
constexpr int64_t kOffsets = 1 << 12;    // The blocks of a pool at which a matrix may start.
constexpr uint64_t kMaxBytes = 1 << 30;

// What all layers add to the residual, beside the embedding. Part of it is the same for every token, and would skew
// the routing of deep layers if it were large.
constexpr float kResidualGain = 0.4F;
constexpr float kLogitDeviation = 2;

struct Values {
  float mean;
  float deviation;
  bool floats = true;  // Whatever the quantisation, as llama.cpp leaves them.
};

Values values_of(std::string_view name, int64_t columns, bool in_layer, int64_t layers) {
  const float keeps_size = 1 / std::sqrt(static_cast<float>(columns));
  if (name == "token_embd.weight" || name == "output.weight") return {0, 1, false};
  // The last norm's signs are random, or else a tied head would answer each token with itself, on the same experts.
  if (name.ends_with("norm.weight")) return in_layer ? Values{1, 0.02F} : Values{0, kLogitDeviation * keeps_size};
  if (name == "ssm_a" || name == "ssm_dt.bias") return {-2, 0.3F};  // So that the state decays.
  if (name == "ssm_d") return {1, 0.02F};
  if (name == "exp_probs_b.bias") return {0, 0.002F};  // Small beside the gaps between scores.
  if (name.ends_with(".bias")) return {0, 0.02F};
  if (name == "attn_sinks.weight") return {0, 1};
  if (name.starts_with("ffn_gate_inp") || name == "ssm_conv1d.weight" || name == "shortconv.conv.weight") {
    return {0, keeps_size};
  }
  const bool adds_to_residual = name.starts_with("ffn_down") || name == "attn_output.weight" ||
                                name == "ssm_out.weight" || name == "shortconv.out_proj.weight";
  const float gain = adds_to_residual ? kResidualGain / std::sqrt(static_cast<float>(layers)) : 1;
  return {0, gain * keeps_size, false};
}

// These take a block of random bytes and scale it to a deviation of about |size|. The divisors are those of the codes.
void scale(blocks::Q8_0& block, float size) {
  block.scale = Half::nearest(size / 74);
  std::ranges::replace(block.codes, INT8_MIN, 0);  // No quantiser writes it.
}

void scale(blocks::Q5_0& block, float size) { block.scale = Half::nearest(size / 9.2F); }

void scale(blocks::Q6_K& block, float size) { block.scale = Half::nearest(size / (18.5F * 74)); }

void scale(blocks::MXFP4& block, float size) { block.exponent = 127 + std::lround(std::log2(std::abs(size) / 2.9F)); }

void scale(blocks::Q4_K& block, float size) {
  block.scale = Half::nearest(size / (4.6F * 37));
  // Each group's minimum mirrors its scale, which centres its values.
  block.minimum = Half::nearest(7.5F * float(block.scale));
  for (int i = 0; i < 4; ++i) {
    block.groups[4 + i] = block.groups[i];
    block.groups[8 + i] = (block.groups[8 + i] & 15) * 17;
  }
}

template <blocks::Codebook Block>
void scale(Block& block, float size) {
  blocks::set_scale(block, Half::nearest(1));
  float squares = 0;
  for (int i = 0; i < Block::kValues; ++i) squares += block.at(i) * block.at(i);
  blocks::set_scale(block, Half::nearest(size / std::sqrt(squares / Block::kValues)));
}

template <class Block>
Block random_block(float mean, float deviation, Random& random) {
  if constexpr (std::is_same_v<Block, blocks::F32>) {
    return {std::normal_distribution(mean, deviation)(random)};
  } else {
    std::array<uint64_t, sizeof(Block) / 8 + 1> words;
    std::ranges::generate(words, std::ref(random));
    Block block;
    std::memcpy(&block, words.data(), sizeof(block));
    // Random signs cancel the lean of codes that have more negative values than positive.
    scale(block, deviation * std::uniform_real_distribution(0.6F, 1.4F)(random) * (random() % 2 ? 1 : -1));
    return block;
  }
}

template <class Block>
void fill(std::span<std::byte> bytes, float mean, float deviation, Random& random) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(Block)) {
    const auto block = random_block<Block>(mean, deviation, random);
    std::memcpy(&bytes[at], &block, sizeof(block));
  }
}

template <class... Block>
auto fillers() {
  return std::map{std::pair{Block::kName, &fill<Block>}...};
}

const auto& codebook_fillers() {
  using namespace blocks;
  static const auto kFillers = fillers<IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S>();
  return kFillers;
}

}  // namespace

SyntheticWeights::SyntheticWeights(std::string_view quantization, int64_t layers, bool tied)
    : mxfp4_(quantization == "MXFP4"), layers_(layers), tied_(tied) {
  if (codebook_fillers().contains(quantization)) {
    experts_ = &weight_format(quantization);
  } else if (!mxfp4_ && quantization != "Q4_K_M") {
    fail("quantization \"{:.80}\" is neither Q4_K_M nor MXFP4, nor an IQ1, IQ2 or IQ3 format", quantization);
  }
}

const WeightFormat& SyntheticWeights::matrix_format(std::string_view name, int64_t columns, int64_t layer) const {
  if (columns % blocks::Q8_0::kValues) fail("tensor {} has rows of {} values, not a multiple of 32", name, columns);
  if (mxfp4_) return weight_format(name.ends_with("_exps.weight") ? "MXFP4" : "Q8_0");
  if (experts_ && name.ends_with("_exps.weight") && columns % experts_->block_values == 0) return *experts_;
  // Q4_K_M spends more bits on the head, and on value and down projections in the outer eighths and every third layer.
  const int64_t eighth = layers_ / 8;
  const bool favoured_layer = layer < eighth || layer >= 7 * layers_ / 8 || (layer - eighth) % 3 == 2;
  const bool wide = name == (tied_ ? "token_embd.weight" : "output.weight") ||
                    (favoured_layer && (name == "attn_v.weight" || name.starts_with("ffn_down")));
  if (columns % blocks::Q4_K::kValues) return weight_format(wide ? "Q8_0" : "Q5_0");
  return weight_format(wide ? "Q6_K" : "Q4_K");
}

void SyntheticWeights::count_memory(uint64_t bytes) {
  bytes_ += bytes;
  if (bytes_ > kMaxBytes) fail("the shape is too large: it takes over {} GiB before loading", gibibytes(kMaxBytes));
}

SyntheticWeights::Pool SyntheticWeights::pool(const WeightFormat& format, int64_t blocks, float mean, float deviation) {
  static const auto kFillers =
      fillers<blocks::F32, blocks::Q8_0, blocks::Q5_0, blocks::Q4_K, blocks::Q6_K, blocks::MXFP4>();
  Pool& shared = pools_[{format.index, blocks, mean, deviation}];
  if (!shared) {
    count_memory(blocks * format.block_bytes);
    std::vector<std::byte> bytes(blocks * format.block_bytes);
    (&format == experts_ ? codebook_fillers() : kFillers).at(format.name)(bytes, mean, deviation, random_);
    shared = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  }
  return shared;
}

Tensor SyntheticWeights::make(std::string_view name, const Shape& shape, std::optional<int64_t> layer) {
  const Values values = values_of(name, shape.columns, layer.has_value(), layers_);
  const WeightFormat& format =
      values.floats ? weight_format("F32") : matrix_format(name, shape.columns, layer.value_or(0));
  Tensor tensor{layer ? fmt::format("blk.{}.{}", *layer, name) : std::string(name), &format, shape.rows, shape.columns};
  // Models decode their biases and norms as they are built, before anything asks whether they fit.
  const bool decoded = values.floats && !name.starts_with("ffn_gate_inp");
  count_memory(sizeof(Tensor) + shape.experts * (sizeof(Slice) + (decoded ? shape.rows * tensor.row_bytes() : 0)));

  const int64_t row_blocks = shape.columns / format.block_values;
  const int64_t step = std::clamp<int64_t>(kPoolBytes / format.block_bytes / shape.rows, 1, row_blocks);
  const Pool bytes = pool(format, kOffsets + shape.rows * step + row_blocks, values.mean, values.deviation);
  tensor.slices.reserve(shape.experts);
  const uint64_t first = random_() % kOffsets;
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    tensor.slices.push_back({.data = bytes->data() + (first + expert) % kOffsets * format.block_bytes,
                             .row_stride = static_cast<size_t>(step * format.block_bytes),
                             .memory = bytes});
  }
  return tensor;
}

}  // namespace conclave
