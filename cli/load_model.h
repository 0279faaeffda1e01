#pragma once

#include <memory>
#include <string>

#include "engine/formats/checkpoint.h"
#include "engine/runtime/engine.h"

namespace conclave::cli {

// A path, a Hugging Face repository, or a shape to fill with random weights.
struct ModelSource {
  std::string path;
  std::string repository;
  std::string synthetic;
  int64_t layers = 0;  // Of a synthetic model; zero for all.

  // The model's files, downloaded if need be. Throws unless exactly one of a path and a repository is given.
  std::filesystem::path locate() const;
  Checkpoint open() const;
  // The repository, the shape, or the last part of the path.
  std::string name() const;
};

// Writes a line to standard error.
void show_notice(const std::string& text);

// Shows a progress bar on a terminal, and says why if the automatic device is the CPU.
void load_with_progress(const ModelSource& source, const Checkpoint& checkpoint, EngineOptions options,
                        const std::function<void(const EngineOptions&)>& load);

// The smaller of -b and -ub. Zero stands for a flag that is not given.
std::optional<int64_t> step_tokens_for(int64_t batch, int64_t micro_batch);

// -ngl, of which a negative number means all. Zero chooses the CPU, unless a device is named.
void set_gpu_layers(EngineOptions& options, int64_t layers);

// Throws unless -ctk and -ctv agree.
void check_cache_types(const std::string& keys, const std::string& values);

// Such as "gpt-oss MXFP4, 11.3 GiB, on cpu with 8 threads, context 4096".
std::string summarize(const EngineInfo& info);

}  // namespace conclave::cli
