#pragma once

#include <map>
#include <memory>

#include "engine/graph/experts.h"

namespace conclave {

// What a matrix that is to replace another must have in common with it.
class MatrixKind {
 public:
  explicit MatrixKind(const Linear& linear);

  const std::string& name() const { return name_; }

  // Gives the experts' matrix of this name. Throws unless `expert` of it can go in `slot`.
  const Linear& replacement(const Experts& experts, int expert, int slot) const;

 private:
  std::string name_;
  const WeightFormat* format_;
  int64_t rows_;
  int64_t columns_;
  int64_t slots_;
  bool biased_;
};

// Throws, for experts of which no matrix has been built.
[[noreturn]] void fail_for_want_of_slots(const Experts& experts);

// Where a GPU's backend has put each matrix, for Backend::load_expert. It forgets a place when that ends.
template <class Place>
class ExpertSlots {
 public:
  // `up`, if given, is packed with `linear`.
  void add(const Linear& linear, const Linear* up, const std::shared_ptr<const Place>& place) {
    const auto [first, end] = entries_.equal_range(linear.weight.name);
    for (auto entry = first; entry != end;) entry = entry->second.place.expired() ? entries_.erase(entry) : ++entry;
    entries_.emplace(linear.weight.name,
                     Entry{MatrixKind(linear), up ? std::optional(MatrixKind(*up)) : std::nullopt, place});
  }

  struct Load {
    std::shared_ptr<const Place> place;
    const Linear* linear;
    const Linear* up;
  };

  // All that must be packed to put `expert` in `slot`. Throws if any of it does not fit.
  std::vector<Load> loads(const Experts& experts, int expert, int slot) const {
    std::vector<Load> all;
    for (const Linear* linear : {experts.gate ? &*experts.gate : nullptr, &experts.up, &experts.down}) {
      if (!linear) continue;
      for (auto [entry, end] = entries_.equal_range(linear->weight.name); entry != end; ++entry) {
        const auto& [kind, up, place] = entry->second;
        if (place.expired()) continue;
        all.push_back({place.lock(), &kind.replacement(experts, expert, slot),
                       up ? &up->replacement(experts, expert, slot) : nullptr});
      }
    }
    if (all.empty()) fail_for_want_of_slots(experts);
    return all;
  }

 private:
  struct Entry {
    MatrixKind kind;
    std::optional<MatrixKind> up;
    std::weak_ptr<const Place> place;
  };

  std::multimap<std::string, Entry> entries_;
};

}  // namespace conclave
