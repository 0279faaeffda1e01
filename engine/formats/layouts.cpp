#include "engine/formats/layouts.h"

#include <algorithm>

#include "engine/core/error.h"
#include "engine/core/half.h"

namespace conclave {
namespace {

// The tensors of one layer. Those whose shapes do not fit are left as they are, for the model to name.
class LayerTensors {
 public:
  LayerTensors(TensorMap& tensors, int64_t index) : tensors_(tensors), prefix_(fmt::format("blk.{}.", index)) {}

  const Tensor* find(std::string_view name) const {
    const auto found = tensors_.find(prefix_ + std::string(name));
    return found == tensors_.end() ? nullptr : &found->second;
  }
  Tensor take(std::string_view name) { return std::move(tensors_.extract(prefix_ + std::string(name)).mapped()); }
  void put(std::string_view name, Tensor tensor) {
    add_tensor(tensors_, prefix_ + std::string(name), std::move(tensor));
  }
  void drop_all() {
    for (auto at = tensors_.lower_bound(prefix_); at != tensors_.end() && at->first.starts_with(prefix_);)
      at = tensors_.erase(at);
  }

 private:
  TensorMap& tensors_;
  std::string prefix_;
};

void stack_experts(LayerTensors& layer, std::string_view stem, int64_t experts) {
  const auto name = [&](int64_t expert) { return fmt::format("{}.{}.weight", stem, expert); };
  if (!layer.find(name(0)) && !layer.find(name(1))) return;
  Tensor stacked;
  for (int64_t number = 0; layer.find(name(number)) || number < std::max<int64_t>(experts, 1); ++number) {
    if (!layer.find(name(number)))
      fail("expert {} is missing from {}", number, number ? stacked.name : layer.find(name(1))->name);
    Tensor expert = layer.take(name(number));
    if (number == 0) stacked = {expert.name, expert.format, expert.rows, expert.columns};
    if (expert.experts() != 1 || expert.format != stacked.format || expert.rows != stacked.rows ||
        expert.columns != stacked.columns) {
      fail("tensors {} and {} differ in shape or format", stacked.name, expert.name);
    }
    stacked.slices.push_back(std::move(expert.slices.front()));
  }
  layer.put(fmt::format("{}_exps.weight", stem), std::move(stacked));
}

struct Part {
  std::string_view stem;
  int64_t shares;
};

// Cuts a matrix, and its bias, into consecutive parts of these relative sizes.
void split(LayerTensors& layer, std::string_view stem, std::initializer_list<Part> parts) {
  int64_t shares = 0;
  for (const Part& part : parts) shares += part.shares;
  for (const bool bias : {false, true}) {
    const auto name = [&](std::string_view of) { return fmt::format("{}.{}", of, bias ? "bias" : "weight"); };
    const auto length = bias ? &Tensor::columns : &Tensor::rows;
    if (!layer.find(name(stem)) || layer.find(name(stem))->*length % shares) continue;
    const Tensor whole = layer.take(name(stem));
    int64_t first = 0;
    for (const Part& part : parts) {
      const int64_t count = whole.*length / shares * part.shares;
      layer.put(name(part.stem), bias ? whole.select_columns(first, 1, count) : whole.select_rows(first, 1, count));
      first += count;
    }
  }
}

// Rows [first, first + count) of each head's part of a matrix, as a matrix for each head.
Tensor by_head(const Tensor& whole, int64_t heads, int64_t first, int64_t count) {
  Tensor parts{whole.name, whole.format, count, whole.columns};
  for (int64_t head = 0; head < heads; ++head) {
    parts.slices.push_back(whole.select_rows(head * (whole.rows / heads) + first, 1, count).slices.front());
  }
  return parts;
}

// Blocks run along the rows, so a quantised matrix can be transposed only by decoding it.
Tensor transposed_copy(const Tensor& source) {
  const auto halves = std::make_shared<std::vector<Half>>(source.elements());
  std::vector<float> row(source.columns);
  for (int64_t head = 0; head < source.experts(); ++head) {
    Half* matrix = halves->data() + head * source.rows * source.columns;
    for (int64_t r = 0; r < source.rows; ++r) {
      source.decode_row(head, r, row.data());
      for (int64_t c = 0; c < source.columns; ++c) matrix[c * source.rows + r] = Half::nearest(row[c]);
    }
  }
  Tensor copy = Tensor::contiguous(source.name, weight_format("F16"), source.experts(), source.columns, source.rows,
                                   std::as_bytes(std::span(*halves)).data());
  for (Slice& slice : copy.slices) slice.memory = halves;
  return copy;
}

void split_latent_projection(LayerTensors& layer, int64_t heads) {
  const Tensor *joined = layer.find("attn_kv_b.weight"), *output = layer.find("attn_output.weight");
  if (!joined || !output || joined->experts() != 1 || joined->rows % heads || output->columns % heads) return;
  const int64_t value_size = output->columns / heads, key_size = joined->rows / heads - value_size;
  if (key_size < 1) return;
  const Tensor whole = layer.take("attn_kv_b.weight");
  if (layer.find("attn_k_b.weight")) return;  // Some converters write both layouts.
  const Tensor keys = by_head(whole, heads, 0, key_size);
  layer.put("attn_k_b.weight", keys.format->block_values == 1 ? keys.transposed() : transposed_copy(keys));
  layer.put("attn_v_b.weight", by_head(whole, heads, key_size, value_size));
}

}  // namespace

void add_tensor(TensorMap& tensors, const std::string& name, Tensor tensor) {
  const std::string source = tensor.name;
  if (!tensors.emplace(name, std::move(tensor)).second) fail("tensor {} is stored in two layouts", source);
}

void unify_layouts(const Config& config, TensorMap& tensors) {
  // The config has not been checked yet, so that an unknown architecture is what gets named.
  const auto bounded = [](int64_t count, int64_t lowest) { return std::clamp<int64_t>(count, lowest, 1024); };
  const int64_t layers = bounded(config.layers, 0), heads = bounded(config.heads, 1);
  const int64_t kv_heads = config.kv_heads ? bounded(config.kv_heads, 1) : heads;
  for (int64_t index = 0; index < layers; ++index) {
    LayerTensors layer(tensors, index);
    for (const char* stem : {"ffn_gate", "ffn_up", "ffn_down"}) stack_experts(layer, stem, config.experts);
    split(layer, "ffn_gate_up_exps", {{"ffn_gate_exps", 1}, {"ffn_up_exps", 1}});
    split(layer, "attn_qkv", {{"attn_q", heads}, {"attn_k", kv_heads}, {"attn_v", kv_heads}});
    split_latent_projection(layer, heads);
  }
  for (int64_t draft = 0; draft < bounded(config.draft_layers, 0); ++draft)
    LayerTensors(tensors, layers + draft).drop_all();
}

}  // namespace conclave
