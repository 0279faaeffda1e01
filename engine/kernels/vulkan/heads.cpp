#include "engine/kernels/vulkan/heads.h"

#include "engine/core/arithmetic.h"
#include "engine/kernels/vulkan/kernels.h"

namespace conclave::vulkan {
namespace {

// A struct must come before those that hold it.
// clang-format off
#include "engine/kernels/vulkan/shaders/cache_layout.h"
#include "engine/kernels/vulkan/shaders/rotation_args.h"
#include "engine/kernels/vulkan/shaders/finish_heads_args.h"
#include "engine/kernels/vulkan/shaders/rope_args.h"
// clang-format on

static_assert(kSlabTokens == kPageTokens && kBlockChunks * kChunkColumns == kCacheBlock);

int64_t slabs_in_page(const Heads& heads) { return heads.keys * (heads.latent ? 1 : 2); }

RotationArgs upload_rotation(const ops::Rope& rope, Setup& setup) {
  std::vector<float> table = rope.frequencies;
  table.push_back(rope.magnitude);
  return {setup.upload(table), static_cast<uint>(rope.frequencies.size()), rope.pairing == ops::Rope::Pairing::halves};
}

// Turns the end of each head of one buffer into the end of that head in another.
class HeadTurner {
 public:
  HeadTurner(const ops::Rope& rope, int64_t size, int64_t turned_size, Setup& setup)
      : context_(setup.context),
        pipeline_(setup.pipeline("rope")),
        rotation_(upload_rotation(rope, setup)),
        size_(size),
        turned_size_(turned_size),
        seen_(rope.head_size) {}

  void operator()(Buffer x, Buffer turned) const {
    const uint tokens = context_.step.tokens, heads = x.elements / tokens / size_;
    const int64_t pairs = int64_t{tokens} * heads * divide_up(seen_, 2);
    context_.launch("rope", pipeline_,
                    RopeArgs{context_.reads(x), context_.shares(turned), context_.rows(), rotation_, tokens, heads,
                             size_, turned_size_, seen_},
                    Grid::of(divide_up(pairs, kRopeThreads)));
  }

 private:
  Context& context_;
  const Pipeline* pipeline_;
  RotationArgs rotation_;
  uint size_;
  uint turned_size_;
  uint seen_;
};

// Writes keys and values to the cache. Before that it may norm and turn the keys, and queries with them.
class HeadFinisher {
 public:
  struct Changes {
    std::optional<ops::RmsNorm> query_norm;
    std::optional<ops::RmsNorm> key_norm;
    std::optional<ops::Rope> rope;
  };
  // Those that an op lacks are empty.
  struct Buffers {
    Buffer queries;
    Buffer keys;
    Buffer values;
    Buffer finished_queries;
    Buffer cache;
  };

  HeadFinisher(const char* name, const Heads& heads, const Changes& changes, Setup& setup)
      : context_(setup.context),
        name_(name),
        heads_(heads),
        pipeline_(setup.pipeline("finish_heads", {heads.format == CacheFormat::q8_0, round_up(heads.size, 64)})) {
    if (changes.query_norm) {
      fixed_.query_norm = setup.upload(changes.query_norm->weight);
      fixed_.query_epsilon = changes.query_norm->epsilon;
    }
    if (changes.key_norm) {
      fixed_.key_norm = setup.upload(changes.key_norm->weight);
      fixed_.key_epsilon = changes.key_norm->epsilon;
    }
    // Lavapipe loads the magnitude even if no invocation asks for it, so there is always a table.
    fixed_.rotation = upload_rotation(changes.rope.value_or(ops::Rope{}), setup);
    fixed_.size = heads.size;
    fixed_.latent = heads.latent;
    fixed_.key_heads = heads.keys;
    fixed_.windowed = heads.windowed;
  }

  void operator()(const Buffers& buffers) const {
    FinishHeadsArgs args = fixed_;
    args.queries = context_.reads(buffers.queries);
    args.keys = context_.reads(buffers.keys);
    args.values = context_.reads(buffers.values);
    args.finished_queries = context_.writes(buffers.finished_queries);
    args.cache = context_.writes(buffers.cache);
    args.rows = context_.rows();
    args.pages = context_.pages();
    args.tokens = context_.step.tokens;
    args.query_heads = buffers.queries.elements == 0 ? 0 : heads_.queries;
    context_.launch(name_, pipeline_, args, Grid::of(args.tokens * (args.query_heads + slabs_in_page(heads_))));
  }

 private:
  Context& context_;
  const char* name_;
  Heads heads_;
  const Pipeline* pipeline_;
  FinishHeadsArgs fixed_{};
};

}  // namespace

size_t cache_bytes_per_token(const Heads& heads) {
  const int64_t page_words = slabs_in_page(heads) * words_in_slab(heads.size, heads.format == CacheFormat::q8_0);
  return page_words / kPageTokens * sizeof(uint);
}

Kernel build_head_finish(const ops::NormQkv& op, Setup& setup) {
  const HeadFinisher finish("finish heads", op.heads, {op.query_norm, op.key_norm, op.rope}, setup);
  return [finish](const Call& call) { finish({call.in[0], call.in[1], call.in[2], call.out[0], call.out[1]}); };
}

Kernel build_latent_tail(const ops::LatentInput& op, Setup& setup) {
  const HeadTurner turn(op.rope, op.to_latent.weight.columns + op.rope.head_size, op.heads.size, setup);
  const HeadFinisher finish("finish latent", op.heads, {.key_norm = op.norm, .rope = op.rope}, setup);
  return [turn, finish](const Call& call) {
    turn(call.in[0], call.out[0]);
    finish({.keys = call.in[1], .cache = call.out[1]});
  };
}

Kernel build(const ops::Rope& op, Setup& setup) {
  const HeadTurner turn(op, op.head_size, op.head_size, setup);
  return [turn](const Call& call) { turn(call.in[0], call.out[0]); };
}

Kernel build(const ops::CacheWrite& op, Setup& setup) {
  const HeadFinisher finish("cache write", op.heads, {}, setup);
  return [finish, latent = op.heads.latent](const Call& call) {
    finish({.keys = call.in[0], .values = latent ? Buffer{} : call.in[1], .cache = call.out[0]});
  };
}

}  // namespace conclave::vulkan
