#include "engine/formats/checkpoint.h"

#include <algorithm>

#include "engine/core/error.h"
#include "engine/formats/gguf_checkpoint.h"
#include "engine/formats/hf_config.h"
#include "engine/formats/hf_tensors.h"
#include "engine/formats/layouts.h"
#include "engine/formats/synthetic.h"

namespace conclave {
namespace {

Checkpoint open_hf_folder(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path / "config.json")) {
    fail("{} has no config.json; give a Hugging Face model folder, or a .gguf file itself", path.string());
  }
  HfConfig hf = read_hf_config(path / "config.json");
  TensorMap tensors = read_hf_tensors(path, hf);
  return {path, std::move(hf.config), std::move(tensors)};
}

}  // namespace

int64_t Checkpoint::parameters() const {
  int64_t total = 0;
  for (const auto& [name, tensor] : tensors) total += tensor.elements();
  return total;
}

size_t Checkpoint::bytes() const {
  size_t total = 0;
  for (const auto& [name, tensor] : tensors) total += tensor.bytes();
  return total;
}

const WeightFormat& Checkpoint::main_format() const {
  std::vector<int64_t> elements(weight_formats().size());
  for (const auto& [name, tensor] : tensors) elements[tensor.format->index] += tensor.elements();
  return weight_formats()[std::max_element(elements.begin(), elements.end()) - elements.begin()];
}

Vocabulary Checkpoint::read_vocabulary() const {
  if (synthetic) return synthetic_vocabulary(*this);
  if (!config.from_gguf) return read_hf_vocabulary(path);
  return with_context(path.string(), [&] { return read_gguf_vocabulary(metadata); });
}

Checkpoint open_checkpoint(const std::filesystem::path& path) {
  std::error_code unreadable;
  Checkpoint checkpoint =
      std::filesystem::is_directory(path, unreadable) ? open_hf_folder(path) : open_gguf_checkpoint(path);
  with_context(path.string(), [&] { unify_layouts(checkpoint.config, checkpoint.tensors); });
  return checkpoint;
}

}  // namespace conclave
