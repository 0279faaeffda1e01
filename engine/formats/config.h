#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace conclave {

struct RopeConfig {
  enum class Scaling { none, linear, yarn, llama3 };

  double theta = 10000;
  int64_t dimensions = 0;  // Of each head, from its start.
  Scaling scaling = Scaling::none;
  double factor = 1;
  int64_t original_context = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  std::optional<bool> truncate;  // GGUF has no key for it.
  std::optional<double> attention_factor;
  double score_mscale = 0;  // DeepSeek's `mscale_all_dim`, which scales the attention scores.
  bool interleaved = true;  // DeepSeek's `rope_interleave`.
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
};

// What a file says of its routers. Where it is silent, the family decides.
struct RouterConfig {
  std::optional<bool> sigmoid;
  std::optional<bool> normalize;
  float scale = 1;
  int64_t groups = 0;
  int64_t used_groups = 0;
};

// A model's hyper-parameters, whichever kind of file they came from. Widths that tensors show are left out.
struct Config {
  std::string architecture;  // As the file spells it.
  int64_t layers = 0;
  int64_t draft_layers = 0;  // After those. They only predict further tokens, for speculation.
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t context_length = 0;
  float norm_epsilon = 1e-5F;
  std::string activation = "silu";

  int64_t experts = 0;
  int64_t active_experts = 0;
  RouterConfig router;
  float swiglu_limit = 7;
  int64_t scan_groups = 1;

  int64_t window = 0;
  std::vector<bool> windowed_layers;  // Empty where the file leaves the pattern to the family.
  RopeConfig rope;
  // llama.cpp's converter reorders the Q and K rows of some families, so that RoPE turns neighbours.
  bool from_gguf = false;

  float embedding_scale = 1;
  float residual_scale = 1;
  std::optional<float> attention_scale;
  float logit_divisor = 1;
};

// Fills in the values that follow from others, and refuses those that no model has.
void complete(Config& config);

}  // namespace conclave
