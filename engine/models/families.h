#pragma once

#include "engine/models/blocks.h"

namespace conclave::models {

Graph llama(const Config& c, const Weights& model);
Graph mixtral(const Config& c, const Weights& model);
Graph gpt_oss(const Config& c, const Weights& model);
Graph granite_moe(const Config& c, const Weights& model);
Graph deepseek(const Config& c, const Weights& model);
Graph glm4_moe(const Config& c, const Weights& model);
Graph ernie_moe(const Config& c, const Weights& model);
Graph nemotron_h(const Config& c, const Weights& model);
Graph dots1(const Config& c, const Weights& model);
Graph bailing_moe(const Config& c, const Weights& model);
Graph lfm2_moe(const Config& c, const Weights& model);
Graph qwen3(const Config& c, const Weights& model);
Graph qwen2_moe(const Config& c, const Weights& model);

}  // namespace conclave::models
