#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/plan_report.h"
#include "cli/progress/progress_bar.h"
#include "cli/terminal.h"
#include "engine/formats/gguf.h"
#include "engine/formats/json_file.h"
#include "engine/formats/safetensors.h"
#include "engine/formats/stored_tensor.h"
#include "engine/models/model.h"
#include "engine/runtime/devices.h"

namespace conclave::cli {
namespace {

namespace fs = std::filesystem;

using Rows = std::vector<std::pair<std::string, std::string>>;

struct TensorLine {
  std::string name;
  std::string format;
  std::string shape;
  int64_t elements = 0;  // These two are zero for a format that is not supported.
  uint64_t bytes = 0;
};

// What the files say, under their own names. It needs no knowledge of the architecture.
struct Contents {
  Rows metadata;
  std::vector<TensorLine> tensors;
};

TensorLine line_of(const std::string& name, const Tensor& tensor) {
  return {name, std::string(tensor.format->name), tensor.shape(), tensor.elements(), tensor.bytes()};
}

std::string abridge(const std::string& text) {
  constexpr size_t kShown = 72;
  return text.size() <= kShown ? text : fmt::format("{}... ({} bytes)", text.substr(0, kShown), text.size());
}

std::string abridge(double value) { return fmt::format("{:.7g}", value); }
std::string abridge(int64_t value) { return std::to_string(value); }
std::string abridge(bool value) { return value ? "true" : "false"; }

template <class T>
std::string abridge(const std::vector<T>& list) {
  constexpr size_t kShown = 4;
  std::vector<std::string> items;
  for (size_t i = 0; i < std::min(list.size(), kShown); ++i) items.push_back(abridge(list[i]));
  if (list.size() > kShown) items.push_back(fmt::format("... {} in all", list.size()));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

TensorLine line_of(const GgufFile& gguf, const GgufFile::Entry& entry) {
  for (const WeightFormat& format : weight_formats()) {
    if (format.gguf_type != static_cast<int64_t>(entry.type)) continue;
    return line_of(entry.name,
                   stored_tensor(entry.name, format, entry.shape, gguf.file, gguf.data_start, entry.offset));
  }
  return {entry.name, fmt::format("type {}", entry.type), fmt::format("[{}]", fmt::join(entry.shape, ", "))};
}

Rows describe_keys(const Metadata& metadata) {
  Rows rows;
  for (const auto& [key, value] : metadata.entries()) {
    rows.emplace_back(key, std::visit([](const auto& held) { return abridge(held); }, value));
  }
  return rows;
}

Contents read_gguf_contents(const fs::path& path) {
  const GgufFile gguf = read_gguf(path);
  Contents contents{describe_keys(gguf.metadata)};
  for (const GgufFile::Entry& entry : gguf.tensors) {
    const std::string context = fmt::format("{}: tensor {:.80}", path.string(), entry.name);
    contents.tensors.push_back(with_context(context, [&] { return line_of(gguf, entry); }));
  }
  return contents;
}

Contents read_folder_contents(const fs::path& path) {
  Contents contents;
  const nlohmann::json config = read_json_object(path / "config.json");
  for (const auto& [key, value] : config.items()) contents.metadata.emplace_back(key, abridge(value.dump()));
  for (const auto& [name, tensor] : read_safetensors(path)) contents.tensors.push_back(line_of(name, tensor));
  return contents;
}

Contents read_contents(const ModelSource& model) {
  if (model.synthetic.empty()) {
    const fs::path path = model.locate();
    std::error_code unreadable;
    return fs::is_directory(path, unreadable) ? read_folder_contents(path) : read_gguf_contents(path);
  }
  const Checkpoint checkpoint = model.open();
  Contents contents{describe_keys(checkpoint.metadata)};
  for (const auto& [name, tensor] : checkpoint.tensors) contents.tensors.push_back(line_of(name, tensor));
  return contents;
}

Rows describe_config(const Config& c) {
  Rows rows = {
      {"architecture", c.architecture},
      {"layers", abridge(c.layers)},
      {"width", abridge(c.width)},
      {"heads", fmt::format("{} of size {}, {} for keys and values", c.heads, c.head_size, c.kv_heads)},
      {"context", abridge(c.context_length)},
  };
  if (c.experts) rows.emplace_back("experts", fmt::format("{}, {} for each token", c.experts, c.active_experts));
  if (c.window) rows.emplace_back("sliding window", abridge(c.window));
  return rows;
}

// As far as conclave understands the model, and whether it can run it.
Rows describe_model(const ModelSource& model) {
  Rows rows;
  try {
    const Checkpoint checkpoint = model.open();
    rows = {{"architecture", checkpoint.config.architecture}};
    rows = describe_config(build_model(checkpoint).config);
    rows.emplace_back("parameters", abridge(checkpoint.parameters()));
    rows.emplace_back("weights", format_bytes(checkpoint.bytes()) + (checkpoint.synthetic ? ", synthetic" : ""));
    const Vocabulary vocabulary = checkpoint.read_vocabulary();
    rows.emplace_back("vocabulary", std::to_string(vocabulary.pieces.size()));
    rows.emplace_back("chat template", vocabulary.chat_template.empty() ? "no" : "yes");
    rows.emplace_back("supported", "yes");
  } catch (const Error& error) {
    rows.emplace_back("supported", fmt::format("no: {}", error.what()));
  }
  return rows;
}

Rows describe_formats(const std::vector<TensorLine>& tensors) {
  struct Total {
    int64_t tensors = 0, elements = 0;
    uint64_t bytes = 0;
  };
  std::map<std::string, Total> totals;
  for (const TensorLine& tensor : tensors) {
    Total& total = totals[tensor.format];
    total = {total.tensors + 1, total.elements + tensor.elements, total.bytes + tensor.bytes};
  }
  Rows rows;
  for (const auto& [format, total] : totals) {
    const std::string size = fmt::format("{} parameters, {}", total.elements, format_bytes(total.bytes));
    rows.emplace_back(format, fmt::format("{} tensors, {}", total.tensors, total.bytes ? size : "not supported"));
  }
  return rows;
}

Rows describe_tensors(const std::vector<TensorLine>& tensors) {
  Rows rows;
  for (const TensorLine& tensor : tensors) {
    rows.emplace_back(tensor.name, fmt::format("{:<8} {}", tensor.format, tensor.shape));
  }
  return rows;
}

std::string section(std::string_view title, const Rows& rows) {
  constexpr size_t kWidestColumn = 64;
  size_t width = 0;
  for (const auto& [name, value] : rows) width = std::clamp(name.size(), width, kWidestColumn);
  std::string text = fmt::format("{}\n", title);
  for (const auto& [name, value] : rows) {
    text += fmt::format("  {:<{}}  {}\n", printable_line(name), width, printable_line(value));
  }
  return text;
}

std::string describe_plan(const InspectSettings& settings) {
  const Checkpoint checkpoint = settings.model.open();
  const Model model = build_model(checkpoint);
  const EngineOptions options = with_threads(settings.engine);
  std::string report;
  const auto describe = [&](const ChosenDevice& device) {
    PlacementOrder order = order_for_serving(checkpoint, model, options, device.other_gpus);
    order.demand.in_files = true;  // A synthetic model stands for its file.
    try {
      const Placement placement = place(order, *device.backend);
      report =
          plan_report(placement.plan, *device.backend) + memory_report(order, placement, *device.backend, device.name);
    } catch (const Error& error) {
      if (options.device == kAutomaticDevice && device.name != "cpu") throw;
      const Plan plan = make_plan(model.graph, *device.backend, options.fuse ? Fusion::on : Fusion::off);
      report = fmt::format("{}\nThis cannot run here: {}\n", plan_report(plan, *device.backend), error.what());
    }
  };
  use_device(options.device, 1, show_notice, describe);
  return report;
}

}  // namespace

void inspect(const InspectSettings& settings) {
  if (settings.plan) return print(printable(describe_plan(settings)));
  const Contents contents = read_contents(settings.model);
  print(fmt::format("{}\n{}\n{}\n{}", section("Model", describe_model(settings.model)),
                    section("Metadata", contents.metadata), section("Formats", describe_formats(contents.tensors)),
                    section("Tensors", describe_tensors(contents.tensors))));
}

}  // namespace conclave::cli
