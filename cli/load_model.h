#pragma once

#include <memory>
#include <string>

#include "engine/runtime/engine.h"

namespace conclave::cli {

// A path, or else a Hugging Face repository.
struct ModelSource {
  std::string path;
  std::string repository;

  // Downloads it if need be. Throws unless exactly one of the two is given.
  std::filesystem::path locate() const;
  // The repository, or the last part of the path.
  std::string name() const;
};

// Shows a progress bar on a terminal.
std::unique_ptr<Engine> load_engine(const ModelSource& source, EngineOptions options);

// The smaller of -b and -ub. Zero stands for a flag that is not given.
int64_t step_tokens_for(int64_t batch, int64_t micro_batch);

// Such as "gpt-oss MXFP4, 11.3 GiB, on cpu with 8 threads, context 4096".
std::string summarize(const EngineInfo& info);

}  // namespace conclave::cli
