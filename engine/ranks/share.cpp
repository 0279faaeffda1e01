#include "engine/ranks/share.h"

#include "engine/core/error.h"
#include "engine/models/model.h"
#include "engine/ranks/seats.h"
#include "engine/runtime/expert_place.h"

namespace conclave::ranks {
namespace {

// Shapes and formats, and a row of each stack of experts, which tells two tunings of one model apart.
uint64_t fingerprint(std::span<const Experts> layers) {
  std::string facts;
  std::vector<std::byte> scratch;
  const auto add = [&](const Tensor& weight) {
    facts += fmt::format("{} {};", weight.shape(), weight.format->name);
    scratch.resize(weight.row_bytes());
    facts.append(reinterpret_cast<const char*>(weight.row(weight.experts() - 1, 0, scratch.data())), scratch.size());
  };
  for (const Experts& layer : layers) {
    facts += fmt::format("{} chosen;", layer.top_k);
    if (layer.gate) add(layer.gate->weight);
    add(layer.up.weight);
    add(layer.down.weight);
  }
  return std::hash<std::string>()(facts);
}

}  // namespace

Share agree_on_shares(Group& group, const Checkpoint& checkpoint, const EngineOptions& options) {
  Share share{.layers = find_experts(build_model(checkpoint).graph), .in_files = !checkpoint.synthetic};
  uint64_t others_bytes = 0;
  for (const Experts& layer : share.layers) {
    std::vector<int>& held = share.held.emplace_back();
    for (int expert = 0; expert < layer.count(); ++expert) {
      if (rank_of_expert(expert, group.size()) == group.rank()) held.push_back(expert);
    }
    share.expert_bytes += held.size() * layer.bytes_each();
    others_bytes += (layer.count() - held.size()) * layer.bytes_each();
  }

  Seat own = own_seat(group.host());
  own.weight_bytes = group.rank() == 0 ? checkpoint.bytes() - others_bytes : share.expert_bytes;
  own.model = fingerprint(share.layers);
  const std::vector<Seat> seats = group.gather_everywhere(own);
  share.options = with_share_of_host(options, seats, group.rank());
  if (group.rank() > 0) return share;

  for (int rank = 1; rank < group.size(); ++rank) {
    if (seats[rank].model == own.model) continue;
    fail("rank {} on {} has opened another model than rank 0", rank, seats[rank].host_name());
  }
  if (options.notice) warn_of_binding(seats, options.notice);
  return share;
}

}  // namespace conclave::ranks
