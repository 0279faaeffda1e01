#include "engine/formats/gguf_checkpoint.h"

#include "engine/core/error.h"
#include "engine/formats/gguf.h"
#include "engine/formats/stored_tensor.h"

namespace conclave {
namespace {

namespace fs = std::filesystem;

const WeightFormat& format_of(uint32_t type) {
  for (const WeightFormat& format : weight_formats()) {
    if (format.gguf_type == static_cast<int64_t>(type)) return format;
  }
  // Only so that the error can name them.
  static const std::map<uint32_t, std::string_view> kOthers = {
      {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
      {22, "IQ2_S"},   {29, "IQ1_M"},  {34, "TQ1_0"},   {35, "TQ2_0"}, {40, "NVFP4"}};
  const auto other = kOthers.find(type);
  const std::string name = other == kOthers.end() ? fmt::format("number {}", type) : std::string(other->second);
  return weight_format(name);
}

RopeConfig::Scaling rope_scaling(const std::string& name) {
  if (name == "none") return RopeConfig::Scaling::none;
  if (name == "linear") return RopeConfig::Scaling::linear;
  if (name == "yarn") return RopeConfig::Scaling::yarn;
  fail("RoPE scaling \"{}\" is not supported", name);
}

Config read_config(const Metadata& keys) {
  const std::optional<std::string> architecture = keys.string("general.architecture");
  if (!architecture) fail("key general.architecture is missing, so this is not a model");
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", *architecture, name); };
  const auto integer = [&](std::string_view name) { return keys.integer(key(name)).value_or(0); };
  const auto number = [&](std::string_view name, double absent) { return keys.number(key(name)).value_or(absent); };
  // Converters write zero for a scale that a model does not have.
  const auto scale = [&](std::string_view name) {
    return number(name, 0) != 0 ? keys.number(key(name)) : std::nullopt;
  };

  Config c{.architecture = *architecture, .from_gguf = true};
  c.layers = integer("block_count");
  c.width = integer("embedding_length");
  c.heads = integer("attention.head_count");
  c.kv_heads = integer("attention.head_count_kv");
  c.head_size = integer("attention.key_length");
  c.context_length = integer("context_length");
  c.norm_epsilon = number("attention.layer_norm_rms_epsilon", c.norm_epsilon);
  c.experts = integer("expert_count");
  c.active_experts = integer("expert_used_count");
  c.window = integer("attention.sliding_window");
  c.embedding_scale = scale("embedding_scale").value_or(1);
  c.residual_scale = scale("residual_scale").value_or(1);
  c.attention_scale = scale("attention.scale");
  c.logit_divisor = scale("logit_scale").value_or(1);

  RopeConfig& rope = c.rope;
  rope.theta = number("rope.freq_base", rope.theta);
  rope.dimensions = integer("rope.dimension_count");
  rope.scaling = rope_scaling(keys.string(key("rope.scaling.type")).value_or("linear"));
  rope.factor = scale("rope.scaling.factor").value_or(scale("rope.scale_linear").value_or(1));
  rope.original_context = integer("rope.scaling.original_context_length");
  rope.beta_fast = number("rope.scaling.yarn_beta_fast", rope.beta_fast);
  rope.beta_slow = number("rope.scaling.yarn_beta_slow", rope.beta_slow);
  rope.attention_factor = scale("rope.scaling.yarn_attn_factor");
  return c;
}

void add_tensors(const fs::path& path, const GgufFile& gguf, TensorMap& tensors) {
  for (const GgufFile::Entry& entry : gguf.tensors) {
    with_context(fmt::format("{}: tensor {:.80}", path.string(), entry.name), [&] {
      Tensor tensor =
          stored_tensor(entry.name, format_of(entry.type), entry.shape, gguf.file, gguf.data_start, entry.offset);
      if (!tensors.emplace(entry.name, std::move(tensor)).second) fail("it is stored twice");
    });
  }
}

// The parts of a split model are named NAME-00001-of-00003.gguf.
fs::path part_path(const fs::path& any_part, int64_t number, int64_t parts) {
  constexpr size_t kNumberLength = 5;
  const std::string ending = fmt::format("-of-{:05}.gguf", parts);
  std::string name = any_part.filename();
  if (!name.ends_with(ending) || name.size() < ending.size() + kNumberLength) {
    fail("{} is one of {} parts, whose names must end like -00001{}", any_part.string(), parts, ending);
  }
  name.replace(name.size() - ending.size() - kNumberLength, kNumberLength, fmt::format("{:05}", number));
  return any_part.parent_path() / name;
}

}  // namespace

Checkpoint open_gguf_checkpoint(const fs::path& path) {
  Checkpoint checkpoint{.path = path};
  GgufFile gguf = read_gguf(path);
  const int64_t parts = std::max<int64_t>(gguf.metadata.integer("split.count").value_or(1), 1);
  for (int64_t number = 1; number <= parts; ++number) {
    const fs::path part = parts == 1 ? path : part_path(path, number, parts);
    if (parts > 1) gguf = read_gguf(part);
    add_tensors(part, gguf, checkpoint.tensors);
    if (number == 1) std::swap(checkpoint.metadata, gguf.metadata);
  }
  checkpoint.config = with_context(path.string(), [&] { return read_config(checkpoint.metadata); });
  return checkpoint;
}

}  // namespace conclave
