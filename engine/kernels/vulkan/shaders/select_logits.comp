#version 460

// The best N keys of a level lie under the best N of the level above. So a workgroup goes down its row's pyramid, and
// at each level selects among at most 8 N keys. No input makes it take longer.

#include "common.glsl"

#include "shortlist.glsl"

const uint kDigitBits = 8;
const uint kThreads = 1 << kDigitBits;  // One for each digit.
const uint kMostKeys = kMostCandidates * kFan;
const uint kInFlight = 4;

layout(local_size_x = kThreads) in;

// Selects the keys whose bits under `mask` are above `bits`, and the first `ties` of the `tied` that equal it.
struct Cut {
  uint mask;
  uint bits;
  uint ties;
  uint tied;
};

shared uint keys[kMostKeys];
shared uint chosen[2 * kMostCandidates];  // Places in order, for an even level and then for an odd one.
shared uint digit_counts[kThreads];
shared uint subgroup_totals[kThreads / 4];
shared Cut narrowed;

// Numbers the invocations in the order of sum_before().
uint own_index() { return gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID; }

// A barrier must stand between two calls.
uint sum_before(uint x) {
  const uint through = subgroupInclusiveAdd(x);
  if (gl_SubgroupInvocationID == kSubgroup - 1) subgroup_totals[gl_SubgroupID] = through;
  barrier();
  uint earlier = 0;
  for (uint i = gl_SubgroupInvocationID; i < gl_SubgroupID; i += kSubgroup) earlier += subgroup_totals[i];
  return subgroupAdd(earlier) + through - x;
}

uint level_size(uint level) { return ((args.width - 1) >> kFanBits * level) + 1; }

uint chosen_start(uint level) { return level % 2 * kMostCandidates; }

// Where in its level one of `keys` came from.
uint place_of(uint index, uint level) { return chosen[chosen_start(level + 1) + index / kFan] * kFan + index % kFan; }

void load_keys(uint level, uint count) {
  const uint size = level_size(level);
  WordsIn words = WordsIn(level == 0 ? uint64_t(row_logits()) : uint64_t(args.maxima) + 4 * level_start(level));
  for (uint first = own_index(); first < count; first += kInFlight * kThreads) {
    uint places[kInFlight], loaded[kInFlight];
    [[unroll]] for (uint i = 0; i < kInFlight; ++i) {
      places[i] = place_of(min(first + i * kThreads, count - 1), level);
      loaded[i] = words.at[min(places[i], size - 1)];
    }
    [[unroll]] for (uint i = 0; i < kInFlight; ++i) {
      const uint key = level == 0 ? ordered_key(uintBitsToFloat(loaded[i])) : loaded[i];
      if (first + i * kThreads < count) keys[first + i * kThreads] = places[i] < size ? key : kNoKey;
    }
  }
}

// Finds the digit at which the counts, from the highest down, reach the number that is still wanted.
Cut narrow(Cut cut, uint shift, uint begin, uint end) {
  const uint digit = kThreads - 1 - own_index();
  digit_counts[digit] = 0;
  barrier();
  for (uint i = begin; i < end; ++i) {
    if ((keys[i] & cut.mask) != cut.bits) continue;
    atomicAdd(digit_counts[(keys[i] >> shift) % kThreads], 1u);
  }
  barrier();
  const uint count = digit_counts[digit], above = sum_before(count);
  if (above < cut.ties && cut.ties <= above + count) {
    narrowed = Cut(~0u << shift, cut.bits | digit << shift, cut.ties - above, count);
  }
  barrier();
  return narrowed;
}

// Lists the places of the `wanted` highest of the first `count` keys. Ties go to the lower place.
void select_keys(uint level, uint count, uint wanted) {
  // An invocation has adjacent keys, so that places come out in order, and an odd number, so that no two share a bank.
  const uint share = divide_up(count, kThreads) | 1, begin = own_index() * share, end = min(begin + share, count);
  Cut cut = Cut(0, 0, wanted, count);
  for (uint left = 32; left > 0 && cut.ties < cut.tied; left -= kDigitBits) {
    cut = narrow(cut, left - kDigitBits, begin, end);
  }

  // The keys above the cut are counted in the low half, and the tied ones in the high half.
  const uint kTie = 1 << 16;
  uint own = 0;
  for (uint i = begin; i < end; ++i) {
    const uint bits = keys[i] & cut.mask;
    own += bits > cut.bits ? 1 : bits == cut.bits ? kTie : 0;
  }
  const uint before = sum_before(own);
  uint ties = before / kTie, next = chosen_start(level) + before % kTie + min(ties, cut.ties);
  for (uint i = begin; i < end; ++i) {
    const uint bits = keys[i] & cut.mask;
    if (bits > cut.bits || (bits == cut.bits && ties++ < cut.ties)) chosen[next++] = level > 0 ? place_of(i, level) : i;
  }
}

void main() {
  const uint row = gl_WorkGroupID.y, wanted = args.orders.at[2 * row];
  uint levels = 1;
  while (level_size(levels - 1) > kMostKeys) ++levels;
  // Every key of the first level is a candidate.
  uint count = level_size(levels);
  for (uint i = own_index(); i < count; i += kThreads) chosen[chosen_start(levels) + i] = i;
  barrier();

  for (uint above = levels; above > 0; --above) {
    const uint level = above - 1, candidates = count * kFan;
    load_keys(level, candidates);
    barrier();
    count = min(wanted, level_size(level));
    select_keys(level, candidates, count);
    barrier();
  }
  // At level zero the list is of indices among the keys, which give the logit as well as its token.
  for (uint i = own_index(); i < count; i += kThreads) {
    const uvec2 candidate = uvec2(place_of(chosen[i], 0), floatBitsToUint(value_of_key(keys[chosen[i]])));
    Words2Out(args.best).at[row * kMostCandidates + i] = candidate;
  }
}
