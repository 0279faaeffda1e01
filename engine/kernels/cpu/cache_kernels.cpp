#include <cstring>

#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/cpu/projection.h"
#include "engine/kernels/cpu/turns.h"
#include "engine/kernels/reference/rows.h"

namespace conclave::cpu {
namespace {

size_t scratch_bytes(const Heads& heads) { return HeadLayout(heads).key_width * sizeof(int16_t); }

// Rounds one token's part of a head, and puts it in its slot of a page.
class SlotWriter {
 public:
  SlotWriter(const VectorKernels& kernels, const HeadLayout& layout, int64_t slot, std::byte* scratch)
      : kernels_(kernels), layout_(layout), slot_(slot), scratch_(scratch) {}

  template <class Code>
  void write(const float* key, const float* value, std::byte* head) const {
    const Code* codes = round<Code>(key, layout_.latent, head + layout_.key_scales_offset);
    Code* to = reinterpret_cast<Code*>(head) + index_in_panels(slot_, 0, layout_.key_width);
    for (int64_t i = 0; i < layout_.key_width; i += 2) std::memcpy(to + i * kPanelLanes, codes + i, 2 * sizeof(Code));
    if (layout_.latent) return;
    codes = round<Code>(value, true, head + layout_.value_scales_offset);
    for (int64_t first = 0; first < layout_.value_width; first += kPanelLanes) {
      to = reinterpret_cast<Code*>(head + layout_.values_offset) + index_in_panels(first, slot_, kPageTokens);
      for (int64_t i = 0; i < kPanelLanes; ++i) to[2 * i] = codes[first + i];
    }
  }

 private:
  template <class Code>
  const Code* round(const float* x, bool has_values, std::byte* scales) const {
    auto* codes = reinterpret_cast<Code*>(scratch_);
    for (int64_t first = 0, at = slot_; first < layout_.size; first += layout_.run, at += kPageTokens) {
      const int64_t count = std::min(layout_.run, layout_.size - first);
      if constexpr (sizeof(Code) == 1) {
        std::fill_n(codes + first, kCacheBlock, 0);
        reinterpret_cast<Half*>(scales)[at] = reference::to_codes(std::span(x + first, count), codes + first);
      } else {
        const float limit = has_values && first == 0 ? kValueLimit : kCodeLimit;
        reinterpret_cast<float*>(scales)[at] = kernels_.to_wide_codes(x + first, count, limit, codes + first, kSquare);
      }
    }
    return codes;
  }

  const VectorKernels& kernels_;
  const HeadLayout& layout_;
  int64_t slot_;
  std::byte* scratch_;
};

// Of the heads from `first` to `end`.
void write_token(const VectorKernels& kernels, const Heads& heads, int64_t first, int64_t end, const Row& row,
                 const float* keys, const float* values, const Buffer& cache, std::byte* scratch) {
  const HeadLayout layout(heads);
  const SlotWriter writer(kernels, layout, row.position % kPageTokens, scratch);
  const int64_t page = row.page_table(heads.windowed)[row.position / kPageTokens];
  for (int64_t h = first; h < end; ++h) {
    std::byte* head = static_cast<std::byte*>(cache.data) + (page * heads.keys + h) * layout.bytes;
    const float *key = keys + h * heads.size, *value = values + h * heads.size;
    layout.narrow ? writer.write<int8_t>(key, value, head) : writer.write<int16_t>(key, value, head);
  }
}

}  // namespace

Kernel build(const ops::CacheWrite& op, Workspace& workspace, const Sizes&) {
  workspace.reserve_own(scratch_bytes(op.heads));
  return [heads = op.heads, &workspace](const Call& call) {
    const int64_t width = heads.keys * heads.size;
    workspace.pool.run(std::ssize(call.step.rows), [&](int64_t t, int worker) {
      write_token(workspace.kernels, heads, 0, heads.keys, call.step.rows[t], call.in[0].floats() + t * width,
                  call.in.back().floats() + t * width, call.out[0], workspace.own[worker].as<std::byte>());
    });
  };
}

Kernel build(const ops::NormQkv& op, Workspace& workspace, const Sizes& capacity) {
  const auto qkv = share(Projection({&op.query, &op.key, &op.value}, workspace, capacity.tokens));
  workspace.between.reserve(2 * capacity.tokens * op.key.weight.rows * sizeof(float));
  workspace.reserve_own(
      std::max({op.norm.weight.size() * sizeof(float), scratch_bytes(op.heads), op.rope ? turns_bytes(*op.rope) : 0}));
  return [qkv, norm = op.norm, query_norm = op.query_norm, key_norm = op.key_norm, rope = op.rope, heads = op.heads,
          &workspace](const Call& call) {
    const int64_t tokens = std::ssize(call.step.rows), width = std::ssize(norm.weight);
    const Assignment assignment = qkv->prepare(tokens, nullptr, [&](int64_t t, int worker) {
      float* normed = workspace.own[worker].as<float>();
      workspace.kernels.rms_norm(call.in[0].floats() + t * width, norm.weight.data(), norm.epsilon, width, normed);
      return normed;
    });
    const int64_t query_width = heads.queries * heads.size, key_width = heads.keys * heads.size;
    float *queries = call.out[0].floats(), *keys = workspace.between.as<float>(), *values = keys + tokens * key_width;
    qkv->project(assignment, {queries, keys, values});
    // Each part works out the angles anew, so a token's heads are divided only among threads that would be idle.
    const int64_t parts = std::clamp<int64_t>(workspace.pool.size() / (2 * tokens), 1, heads.keys);
    workspace.pool.run(tokens * parts, [&](int64_t task, int worker) {
      const int64_t t = task / parts, part = task % parts;
      const int64_t first = heads.keys * part / parts, end = heads.keys * (part + 1) / parts;
      const auto own_heads = [&](float* x, int64_t size) { return std::span(x + first * size, x + end * size); };
      const Row& row = call.step.rows[t];
      const Turns turns = rope ? turns_at(*rope, row.position, workspace.own[worker].as<float>()) : Turns{};
      const auto finish_heads = [&](std::span<float> x, const std::optional<ops::RmsNorm>& head_norm) {
        for (size_t at = 0; head_norm && at < x.size(); at += heads.size) {
          workspace.kernels.rms_norm(&x[at], head_norm->weight.data(), head_norm->epsilon, heads.size, &x[at]);
        }
        if (rope) workspace.kernels.turn(turns, std::ssize(x) / rope->head_size, x.data());
      };
      finish_heads(own_heads(queries + t * query_width, query_width / heads.keys), query_norm);
      finish_heads(own_heads(keys + t * key_width, heads.size), key_norm);
      write_token(workspace.kernels, heads, first, end, row, keys + t * key_width, values + t * key_width, call.out[1],
                  workspace.own[worker].as<std::byte>());
    });
  };
}

}  // namespace conclave::cpu
