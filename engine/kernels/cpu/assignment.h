#pragma once

#include <span>

#include "engine/kernels/cpu/workspace.h"

namespace conclave::cpu {

// The most inputs that pass over a panel together. Twice as many outgrow a second-level cache of 512 KiB.
inline constexpr int kMaxGroupRows = 80;

// A step's tokens, grouped by expert. A dense product has one expert, which all tokens go to.
struct Assignment {
  struct Group {
    int32_t expert;
    int32_t count;
    const int32_t* tokens;
    const int32_t* rows;  // In a value of shape [K, T, width]: slot * T + token.
  };

  static void reserve(Scratch& scratch, int64_t tokens, int top_k);
  // `ids` is null for a dense product. The result lives in `scratch`.
  static Assignment sort(Scratch& scratch, const int32_t* ids, int64_t tokens, int top_k);

  // For rows of shape [tokens, heads], each of which goes to its own head.
  static Assignment by_head(Scratch& scratch, int64_t tokens, int heads);

  int64_t tokens;
  int64_t rows;
  std::span<const Group> groups;  // By ascending expert.
};

}  // namespace conclave::cpu
