#include "cli/load_model.h"

#include "cli/hub/fetch_model.h"
#include "cli/progress/progress_bar.h"
#include "cli/terminal.h"
#include "engine/formats/synthetic.h"
#include "engine/runtime/devices.h"

namespace conclave::cli {

std::filesystem::path ModelSource::locate() const {
  if (path.empty() && repository.empty()) fail("give a model: -m FILE_OR_FOLDER, or -hf OWNER/REPO[:QUANT]");
  if (!path.empty() && !repository.empty()) fail("give either a path or -hf, not both");
  return path.empty() ? hub::fetch_model(repository, hub::Refresh::if_missing) : std::filesystem::path(path);
}

Checkpoint ModelSource::open() const {
  if (synthetic.empty()) return open_checkpoint(locate());
  if (!path.empty() || !repository.empty()) fail("give either a model or --synthetic, not both");
  return make_synthetic_checkpoint(synthetic, layers);
}

std::string ModelSource::name() const {
  if (path.empty()) return repository + synthetic;
  const std::filesystem::path full = std::filesystem::absolute(path).lexically_normal();
  return (full.has_filename() ? full : full.parent_path()).filename();
}

void show_notice(const std::string& text) { std::fprintf(stderr, "conclave: %s\n", printable_line(text).c_str()); }

void load_with_progress(const ModelSource& source, const Checkpoint& checkpoint, EngineOptions options,
                        const std::function<void(const EngineOptions&)>& load) {
  options.notice = show_notice;
  if (!is_terminal(stderr)) return load(options);
  const uint64_t bytes = checkpoint.bytes();
  ProgressBar bar("loading " + source.name(), bytes);
  options.progress = [&](double share) { bar.update(share * bytes); };
  options.notice = [&](const std::string& text) { bar.note("conclave: " + printable_line(text)); };
  load(options);
}

std::optional<int64_t> step_tokens_for(int64_t batch, int64_t micro_batch) {
  if (batch && micro_batch) return std::min(batch, micro_batch);
  if (batch || micro_batch) return std::max(batch, micro_batch);
  return std::nullopt;
}

void set_gpu_layers(EngineOptions& options, int64_t layers) {
  if (layers == 0 && options.device == kAutomaticDevice) options.device = "cpu";
  options.gpu_expert_layers = layers < 0 ? std::nullopt : std::optional(layers);
}

void check_cache_types(const std::string& keys, const std::string& values) {
  if (keys != values)
    fail("keys in {} and values in {} cannot be mixed; give -ctk q8_0 -ctv q8_0, or neither", keys, values);
}

std::string summarize(const EngineInfo& info) {
  const std::string threads = fmt::format(" with {} thread{}", info.threads, info.threads == 1 ? "" : "s");
  std::string places = info.expert_places.empty() ? "" : fmt::format(" (experts: {})", info.expert_places);
  if (info.disk) {
    places += fmt::format(", streaming experts from disk ({} of {} fit in memory)", info.disk->experts_in_memory,
                          info.disk->experts);
  }
  return fmt::format("{} {}, {}, on {}{}{}, context {}", info.architecture, info.format,
                     format_bytes(info.weight_bytes), info.backend, info.on_gpu ? "" : threads, places, info.context);
}

}  // namespace conclave::cli
