#include <algorithm>
#include <numbers>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cpu/kernels.h"

namespace conclave::cpu {
namespace {

// Room for the partial results of a step whose blocks are spread over the threads.
constexpr size_t kSplitBytes = 64 << 20;
// Tiles are cut down to this many queries, at the least, to give every thread work.
constexpr int32_t kFewestRows = 4;
constexpr float kLowest = std::numeric_limits<float>::lowest();

// Queries of one sequence that read a key-value head together. They are counted as token * group size + member.
struct QueryTile {
  int32_t first;
  int32_t rows;
  int32_t first_block;
  int32_t blocks;
  int64_t blocks_before;  // Summed over the tiles before this one.
};

int64_t total_blocks(std::span<const QueryTile> tiles) { return tiles.back().blocks_before + tiles.back().blocks; }

class Attention {
 public:
  Attention(const ops::Attention& op, Workspace& workspace, const Sizes& capacity)
      : op_(op), workspace_(&workspace), layout_(op.heads), group_(op.heads.queries / op.heads.keys) {
    // The kernels take powers of two, which are cheaper than those of e.
    op_.scale *= std::numbers::log2e_v<float>;
    for (float& sink : op_.sinks) sink = std::max(sink * std::numbers::log2e_v<float>, kLowest);
    workspace.order.reserve(capacity.tokens * divide_up(group_, kFewestRows) * sizeof(QueryTile));
    workspace.between.reserve(kSplitBytes);
    workspace.reserve_own(sizeof(AttentionScratch) + kAttentionRows * layout_.key_width * sizeof(int16_t) +
                          kAttentionRows * (2 * layout_.partial_floats + layout_.key_runs) * sizeof(float));
  }

  void operator()(const Call& call) const {
    const int64_t heads = op_.heads.keys, threads = workspace_->pool.size();
    std::span<const QueryTile> tiles = make_tiles(call.step, kAttentionRows);
    for (int32_t most = 16; most >= kFewestRows && heads * total_blocks(tiles) < threads; most /= 2) {
      tiles = make_tiles(call.step, most);
    }
    const int64_t count = std::ssize(tiles), blocks = total_blocks(tiles);
    const int64_t rows = std::ranges::max(tiles, {}, &QueryTile::rows).rows;
    if (count * heads < 4 * threads && blocks > count &&
        heads * blocks * rows * layout_.partial_floats * sizeof(float) <= kSplitBytes) {
      return share_blocks(call, tiles, rows);
    }
    // The last tiles of a prompt are the longest, so they go first.
    workspace_->pool.run(heads * count, [&](int64_t index, int worker) {
      const QueryTile& tile = tiles[count - 1 - index % count];
      const Task task(*this, call, tile, index / count, worker);
      task.round_queries();
      task.reduce(0, tile.rows, [&](int64_t block, float* spare) { return task.attend(block, spare); });
    });
  }

 private:
  // One tile against one head.
  class Task {
   public:
    Task(const Attention& owner, const Call& call, const QueryTile& tile, int64_t head, int worker)
        : owner_(owner),
          layout_(owner.layout_),
          call_(call),
          tile_(tile),
          head_(head),
          scratch_(owner.workspace_->own[worker].as<AttentionScratch>()),
          queries_(reinterpret_cast<int16_t*>(scratch_ + 1)),
          spare_(reinterpret_cast<float*>(queries_ + kAttentionRows * layout_.key_width)),
          totals_(spare_ + kAttentionRows * layout_.partial_floats),
          query_scales_(totals_ + kAttentionRows * layout_.partial_floats) {
      for (int r = 0; r < tile.rows; ++r) {
        const int32_t position = call.step.rows[(tile.first + r) / owner.group_].position;
        begin_[r] = owner.window_start(position);
        end_[r] = position + 1;
      }
    }

    void round_queries() const {
      for (int r = 0; r < tile_.rows; ++r) {
        const float* query = call_.in[0].floats() + index_of(r) * layout_.size;
        for (int64_t run = 0, first = 0; run < layout_.key_runs; ++run, first += layout_.run) {
          const float scale = owner_.workspace_->kernels.to_wide_codes(
              query + first, std::min(layout_.run, layout_.size - first), kCodeLimit,
              queries_ + first * tile_.rows + r * kSquare, tile_.rows * kSquare);
          query_scales_[run * tile_.rows + r] = scale * owner_.op_.scale;
        }
      }
    }

    float* attend(int64_t block, float* partials) const {
      owner_.workspace_->kernels.attend(
          {.layout = layout_,
           .head = static_cast<const std::byte*>(call_.in[1].data) + head_ * layout_.bytes,
           .page_stride = owner_.op_.heads.keys * layout_.bytes,
           .pages = call_.step.rows[tile_.first / owner_.group_].page_table(owner_.op_.heads.windowed),
           .block_start = static_cast<int32_t>(tile_.first_block + block) * kAttentionBlock,
           .rows = tile_.rows,
           .queries = queries_,
           .query_scales = query_scales_,
           .begin = begin_,
           .end = end_,
           .partials = partials,
           .scratch = *scratch_});
      return partials;
    }

    // Merges the blocks' results, which `partials_of(block, spare)` gives, and writes the output of some rows.
    template <class Source>
    void reduce(int first, int last, const Source& partials_of) const {
      const std::vector<float>& sinks = owner_.op_.sinks;
      const int64_t stride = layout_.partial_floats;
      for (int r = first; r < last; ++r) {
        float* total = totals_ + r * stride;
        std::fill_n(total, layout_.value_width, 0);
        total[layout_.highest_index] = sinks.empty() ? kLowest : sinks[query_head(r)];
        total[layout_.total_index] = !sinks.empty();
      }
      for (int64_t block = 0; block < tile_.blocks; ++block) {
        const float* partials = partials_of(block, spare_);
        for (int r = first; r < last; ++r) {
          owner_.workspace_->kernels.merge(layout_, partials + r * stride, totals_ + r * stride);
        }
      }
      for (int r = first; r < last; ++r) {
        float* total = totals_ + r * stride;
        const float factor = 1 / total[layout_.total_index];
        for (int64_t at = 0; at < layout_.value_width; at += kSquare) {
          for (int i = 0; i < kSquare; ++i) total[at + i] *= factor;  // A fixed length is vectorised.
        }
        std::copy_n(total, layout_.value_size, call_.out[0].floats() + index_of(r) * layout_.value_size);
      }
    }

   private:
    int64_t query_head(int r) const { return head_ * owner_.group_ + (tile_.first + r) % owner_.group_; }
    int64_t index_of(int r) const {
      return (tile_.first + r) / owner_.group_ * owner_.op_.heads.queries + query_head(r);
    }

    const Attention& owner_;
    const HeadLayout& layout_;
    const Call& call_;
    const QueryTile& tile_;
    int64_t head_;
    AttentionScratch* scratch_;
    int16_t* queries_;
    float *spare_, *totals_, *query_scales_;
    int32_t begin_[kAttentionRows], end_[kAttentionRows];
  };

  // With too few tiles to go round, their blocks are shared out, and then their rows are. `rows` is the most in a tile.
  void share_blocks(const Call& call, std::span<const QueryTile> tiles, int64_t rows) const {
    ThreadPool& pool = workspace_->pool;
    const int64_t heads = op_.heads.keys, count = std::ssize(tiles), blocks = total_blocks(tiles);
    const auto stored = [&](int64_t head, int64_t block) {
      return workspace_->between.as<float>() + (head * blocks + block) * rows * layout_.partial_floats;
    };
    // A task rounds the queries anew, so it takes a few blocks where there are plenty.
    const int64_t length = std::clamp<int64_t>(heads * blocks / (16 * pool.size()), 1, 4);
    const int64_t runs = divide_up(blocks, length);
    pool.run(heads * runs, [&](int64_t index, int worker) {
      const int64_t head = index / runs, first = index % runs * length, last = std::min(first + length, blocks);
      for (int64_t block = first; block < last;) {
        const QueryTile& tile = *std::prev(std::ranges::upper_bound(tiles, block, {}, &QueryTile::blocks_before));
        const Task task(*this, call, tile, head, worker);
        task.round_queries();
        for (; block < std::min(last, tile.blocks_before + tile.blocks); ++block) {
          task.attend(block - tile.blocks_before, stored(head, block));
        }
      }
    });
    const int64_t parts = std::min<int64_t>(rows, divide_up(2 * pool.size(), heads * count));
    pool.run(heads * count * parts, [&](int64_t index, int worker) {
      const int64_t part = index % parts, head = index / parts / count;
      const QueryTile& tile = tiles[index / parts % count];
      Task(*this, call, tile, head, worker)
          .reduce(tile.rows * part / parts, tile.rows * (part + 1) / parts,
                  [&](int64_t block, float*) { return stored(head, tile.blocks_before + block); });
    });
  }

  int32_t window_start(int32_t position) const {
    return op_.window ? std::max<int64_t>(position + 1 - op_.window, 0) : 0;
  }

  std::span<const QueryTile> make_tiles(const Step& step, int32_t most_rows) const {
    QueryTile *const tiles = workspace_->order.as<QueryTile>(), *tile = tiles;
    int64_t blocks_before = 0;
    for (size_t start = 0, end = 0; start < step.rows.size(); start = end) {
      end = step.sequence_end(start);
      for (int32_t first = start * group_, last = end * group_; first < last; first += most_rows) {
        const int32_t rows = std::min(most_rows, last - first);
        const int32_t first_block = window_start(step.rows[first / group_].position) / kAttentionBlock;
        const int32_t blocks = step.rows[(first + rows - 1) / group_].position / kAttentionBlock + 1 - first_block;
        *tile++ = {first, rows, first_block, blocks, blocks_before};
        blocks_before += blocks;
      }
    }
    return {tiles, tile};
  }

  ops::Attention op_;
  Workspace* workspace_;
  HeadLayout layout_;
  int32_t group_;  // Query heads for each key-value head.
};

}  // namespace

Kernel build(const ops::Attention& op, Workspace& workspace, const Sizes& capacity) {
  return Attention(op, workspace, capacity);
}

}  // namespace conclave::cpu
