#pragma once

#include "engine/models/blocks.h"

namespace conclave::models {

Graph llama(const Config& c, const Weights& model);
Graph mixtral(const Config& c, const Weights& model);
Graph gpt_oss(const Config& c, const Weights& model);
Graph granite_moe(const Config& c, const Weights& model);

}  // namespace conclave::models
