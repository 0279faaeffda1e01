#include "engine/kernels/cpu/assignment.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/core/arithmetic.h"

namespace conclave::cpu {
namespace {

template <class ExpertOf>
Assignment group_by_expert(Scratch& scratch, int64_t tokens, int64_t slots, const ExpertOf& expert_of) {
  using Group = Assignment::Group;
  const int64_t total = tokens * slots;
  int32_t *sorted_tokens = scratch.as<int32_t>(), *sorted_rows = sorted_tokens + total;
  Group *const groups = reinterpret_cast<Group*>(sorted_rows + total), *group = groups;

  std::array<int32_t, kMaxExperts> places{};
  int32_t experts = 0;
  for (int64_t index = 0; index < total; ++index) {
    if (expert_of(index) == kAbsentExpert) continue;
    ++places[expert_of(index)];
    experts = std::max(experts, expert_of(index) + 1);
  }
  for (int32_t expert = 0, start = 0; expert < experts; ++expert) {
    int32_t left = std::exchange(places[expert], start);
    for (int64_t parts = divide_up(left, kMaxGroupRows); parts > 0; --parts) {
      const int32_t count = divide_up(left, parts);
      *group++ = {expert, count, sorted_tokens + start, sorted_rows + start};
      start += count;
      left -= count;
    }
  }
  for (int32_t token = 0; token < tokens; ++token) {
    for (int32_t slot = 0; slot < slots; ++slot) {
      const int32_t expert = expert_of(token * slots + slot);
      if (expert == kAbsentExpert) continue;
      const int32_t place = places[expert]++;
      sorted_tokens[place] = token;
      sorted_rows[place] = slot * tokens + token;
    }
  }
  return {tokens, total, {groups, group}};
}

}  // namespace

void Assignment::reserve(Scratch& scratch, int64_t tokens, int top_k) {
  scratch.reserve(tokens * std::max(top_k, 1) * (2 * sizeof(int32_t) + sizeof(Group)));
}

Assignment Assignment::sort(Scratch& scratch, const int32_t* ids, int64_t tokens, int top_k) {
  return group_by_expert(scratch, tokens, std::max(top_k, 1), [&](int64_t index) { return ids ? ids[index] : 0; });
}

Assignment Assignment::by_head(Scratch& scratch, int64_t tokens, int heads) {
  return group_by_expert(scratch, tokens * heads, 1, [&](int32_t index) { return index % heads; });
}

}  // namespace conclave::cpu
