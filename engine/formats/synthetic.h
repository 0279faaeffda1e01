#pragma once

#include <string>
#include <vector>

#include "engine/formats/checkpoint.h"

// Models of a given shape with random weights, which time like the trained ones. docs/cli.md describes their files.
namespace conclave {

// The shapes in configs/models, which are built into the library.
std::vector<std::string> synthetic_names();

// `shape` is one of those names, in any case, or the path of a file like theirs. Unless it is zero, `layers` keeps
// only the first so many, and the same share of the vocabulary. The weights take little memory until they are packed.
Checkpoint make_synthetic_checkpoint(const std::string& shape, int64_t layers = 0);

// Each token spells its own number.
Vocabulary synthetic_vocabulary(const Checkpoint& checkpoint);

}  // namespace conclave
