#include "engine/kernels/cpu/expert_pool.h"

#include <algorithm>
#include <cmath>

#include "engine/core/error.h"

namespace conclave::cpu {
namespace {

constexpr int64_t kUnwanted = -1;
// What an expert's rate of use keeps of its past with each token.
constexpr double kKeptByToken = 0.97;
// An expert that a step's tokens should choose this often is read before the router has spoken.
constexpr double kUsesToReadAhead = 3;

}  // namespace

struct ExpertPool::Expert {
  Product* product;
  double rate;  // The share of recent tokens that chose it.
  Slot* slot = nullptr;
  int64_t turn = kUnwanted;  // Among the wishes.
};

struct ExpertPool::Slot {
  std::byte* data;
  size_t bytes;
  Expert* expert = nullptr;
  ExpertLoader::Load load;
};

struct ExpertPool::Product {
  // The past may say little about the next tokens, so it counts for half.
  double expected_uses(const Expert& expert, int64_t tokens) const { return tokens * (expert.rate + mean_rate) / 2; }

  void note(const Assignment& assignment) {
    const double kept = std::pow(kKeptByToken, assignment.tokens), gain = (1 - kept) / assignment.tokens;
    for (Expert& expert : experts) expert.rate *= kept;
    mean_rate *= kept;
    for (const Assignment::Group& group : assignment.groups) {
      experts[group.expert].rate += gain * group.count;
      mean_rate += gain * group.count / experts.size();
    }
  }

  std::vector<Tensor> matrices;
  ExpertLayout layout;
  size_t index;
  bool ends_layer;
  double mean_rate;
  std::vector<Expert> experts;
};

ExpertPool::ExpertPool(uint64_t bytes, std::vector<int> nodes) : bytes_(bytes), nodes_(std::move(nodes)) {}

ExpertPool::~ExpertPool() = default;

ExpertPool::Product& ExpertPool::add(std::vector<Tensor> matrices, int top_k, bool ends_layer) {
  const ExpertLayout layout(matrices);
  layout_.add(layout);
  const double rate = std::min(static_cast<double>(top_k) / layout.experts, 1.0);
  products_.push_back(
      std::make_unique<Product>(Product{std::move(matrices), layout, products_.size(), ends_layer, rate}));
  Product& product = *products_.back();
  product.experts.assign(layout.experts, {&product, rate});
  return product;
}

void ExpertPool::open() {
  loader_.reset();
  for (Slot& slot : slots_) {
    if (slot.expert) slot.expert->slot = nullptr;
  }
  const std::vector<PoolLayout::Shelf> shelves = layout_.divide(bytes_);
  size_t slots = 0, bytes = 0, experts = 0;
  for (const PoolLayout::Shelf& shelf : shelves) {
    slots += shelf.slots;
    bytes += shelf.slots * shelf.slot_bytes;
  }
  memory_ = Memory(bytes, nodes_);
  slots_ = std::vector<Slot>(slots);
  std::byte* data = memory_.data();
  for (auto slot = slots_.begin(); const PoolLayout::Shelf& shelf : shelves) {
    for (const auto end = slot + shelf.slots; slot != end; ++slot, data += shelf.slot_bytes) {
      slot->data = data;
      slot->bytes = shelf.slot_bytes;
    }
  }
  for (const std::unique_ptr<Product>& product : products_) experts += product->experts.size();
  wishes_.reserve(experts);
  loader_ = std::make_unique<ExpertLoader>(layout_.readers());
}

void ExpertPool::wish(Expert& expert) {
  if (expert.turn != kUnwanted) return;
  expert.turn = std::ssize(wishes_);
  wishes_.push_back(&expert);
}

void ExpertPool::begin(Product& product, const Assignment& assignment) {
  product.note(assignment);
  for (Expert* expert : wishes_) expert->turn = kUnwanted;
  wishes_.clear();
  done_ = given_ = claimed_ = 0;
  tokens_ = assignment.tokens;
  // Reading further ahead than a layer would hide no more time, and would push out experts that could have stayed.
  most_ahead_ = 2 * std::ssize(product.experts);
  // The rest of the layer has the same choices.
  layer_end_ = product.index;
  for (bool ended = false; !ended && layer_end_ < products_.size();) {
    Product& same = *products_[layer_end_++];
    if (same.experts.size() != product.experts.size()) break;
    for (const Assignment::Group& group : assignment.groups) wish(same.experts[group.expert]);
    ended = same.ends_layer;
  }
  wish_for_next_layer();
  claim_slots();
}

// The last layer is left out, since it sees only the rows that need logits.
void ExpertPool::wish_for_next_layer() {
  const auto first = products_.begin() + layer_end_;
  const auto last = std::find_if(first, products_.end(), std::mem_fn(&Product::ends_layer));
  if (products_.end() - last <= 1) return;
  for (const std::unique_ptr<Product>& product : std::span(first, last + 1)) {
    for (Expert& expert : product->experts) {
      if (product->expected_uses(expert, tokens_) >= kUsesToReadAhead) wish(expert);
    }
  }
}

// Were all steps like this one. A prompt's chunk needs every expert, so this is the way round to its layer, and the
// pool gives up those that it has just used. Giving up the least recently used would leave nothing for the next chunk.
double ExpertPool::steps_until_use(const Expert& expert) const {
  const size_t count = products_.size(), ahead = (expert.product->index + count - layer_end_) % count;
  return static_cast<double>(ahead) / count + 1 / std::min(expert.product->expected_uses(expert, tokens_), 1.0);
}

// For the first wish that has no slot. Only if the workers wait for that may it push out a later one.
ExpertPool::Slot* ExpertPool::choose_slot(size_t slot_bytes) {
  Slot *unwanted = nullptr, *latest = nullptr;
  double longest = 0;
  for (Slot& slot : slots_) {
    if (slot.bytes != slot_bytes || !slot.load.ended()) continue;
    if (!slot.expert) return &slot;
    if (slot.expert->turn >= done_) {
      if (!latest || slot.expert->turn > latest->expert->turn) latest = &slot;
    } else if (const double steps = steps_until_use(*slot.expert); steps > longest) {
      longest = steps;
      unwanted = &slot;
    }
  }
  return unwanted || claimed_ > done_ ? unwanted : latest;
}

void ExpertPool::claim_slots() {
  for (const int64_t end = std::min(std::ssize(wishes_), given_ + most_ahead_); claimed_ < end; ++claimed_) {
    Expert& expert = *wishes_[claimed_];
    const Product& product = *expert.product;
    if (!expert.slot) {
      Slot* slot = choose_slot(product.layout.slot_bytes);
      if (!slot) return;
      if (slot->expert) slot->expert->slot = nullptr;
      slot->expert = &expert;
      expert.slot = slot;
    } else if (!expert.slot->load.ended() || expert.slot->load.error().empty()) {
      continue;
    }
    loader_->start(expert.slot->load, product.matrices, product.layout, &expert - product.experts.data(),
                   expert.slot->data);
  }
}

std::span<const Assignment::Group> ExpertPool::next(std::span<const Assignment::Group> groups) {
  done_ = given_;
  claim_slots();
  if (groups.empty()) return groups;
  if (claimed_ == done_) {
    // Wrong guesses are on their way into all the slots.
    loader_->wait_for_all();
    claim_slots();
  }
  const ExpertLoader::Load& first = wishes_[given_]->slot->load;
  loader_->wait_for(first);
  if (!first.error().empty()) {
    loader_->wait_for_all();  // So that the next step tries all that failed again.
    throw Error(first.error());
  }
  size_t count = 0;
  for (; count < groups.size() && given_ < claimed_; ++given_) {
    const ExpertLoader::Load& load = wishes_[given_]->slot->load;
    if (!load.ended() || !load.error().empty()) break;
    const int32_t expert = groups[count].expert;
    while (count < groups.size() && groups[count].expert == expert) ++count;
  }
  claim_slots();
  return groups.first(count);
}

const std::byte* ExpertPool::panel(const Product& product, size_t matrix, int64_t expert, int64_t panel) {
  const ExpertLayout& layout = product.layout;
  return product.experts[expert].slot->data + layout.offsets[matrix] + panel * layout.panel_bytes[matrix];
}

}  // namespace conclave::cpu
