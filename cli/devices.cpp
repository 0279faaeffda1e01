#include "engine/runtime/devices.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/core/machine.h"

namespace conclave::cli {

void devices() {
  const auto add_row = [](std::string_view name, const std::string& text) {
    print(fmt::format("{:<9} {}\n", name, printable_line(text)));
  };
  add_row("--device", "what it is");
  std::vector<std::string> order;
  for (const GpuKind& kind : gpu_kinds()) {
    try {
      if (!kind.find) fail("this build was made without it");
      for (const Gpu& gpu : kind.find()) {
        add_row(gpu.name, gpu.description);
        if (gpu.why_passed_over) {
          add_row("", "It " + *gpu.why_passed_over);
        } else {
          order.push_back(gpu.name);
        }
      }
    } catch (const Error& error) {
      add_row("-", fmt::format("no {} device: {}", kind.name, error.what()));
    }
  }
  const int cores = usable_cores();
  add_row("cpu", fmt::format("{}: {} core{}, {:.1f} GiB available", make_backend("cpu", 1)->name(), cores,
                             cores == 1 ? "" : "s", gibibytes(available_memory())));
  order.emplace_back("cpu");
  add_row(kAutomaticDevice, order.size() == 1
                                ? "takes cpu"
                                : fmt::format("takes the first of {} that can run the model", fmt::join(order, ", ")));
}

}  // namespace conclave::cli
