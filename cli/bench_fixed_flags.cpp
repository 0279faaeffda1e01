#include "cli/bench_fixed_flags.h"

#include <algorithm>

#include "cli/load_model.h"
#include "cli/number_list.h"
#include "cli/spellings.h"

namespace conclave::cli {
namespace {

constexpr std::string_view kOneDevice = "all but the routed experts is on one device";
constexpr std::string_view kOneLoader = "weights are always mapped and repacked, which is not timed";

constexpr FixedFlag kFlags[] = {
    {"--mmap", "", kOneLoader},
    {"--direct-io", "", kOneLoader},
    {"--load-mode", "", kOneLoader},
    {"--no-kv-offload", "0", kOneDevice},
    {"--no-op-offload", "", "experts are sent to the GPU where that measures faster"},
    {"--split-mode", "none,layer", kOneDevice},
    {"--main-gpu", "0", "--device or CUDA_VISIBLE_DEVICES chooses the GPU"},
    {"--embeddings", "0", "only generation is timed"},
};

}  // namespace

std::string FixedFlag::help() const {
  return values.empty() ? fmt::format("Any value: {}", reason) : fmt::format("Only {}: {}", values, reason);
}

void FixedFlag::check(std::string_view given) const {
  if (values.empty()) return show_notice(fmt::format("{} has no effect: {}", name, reason));
  const std::vector<std::string_view> accepted = split_commas(values);
  for (const std::string_view value : split_commas(given)) {
    if (std::ranges::count(accepted, value) == 0) fail("{} {} cannot apply: {}", name, value, reason);
  }
}

std::span<const FixedFlag> fixed_bench_flags() { return kFlags; }

void check_flash_attention(const std::string& given) {
  if (!is_switch_list(given)) fail("--flash-attn is on, off or auto, not \"{}\"", given);
  const auto is_off = [](std::string_view value) { return value == "0" || value == "off" || value == "false"; };
  if (std::ranges::any_of(split_commas(given), is_off)) {
    show_notice("attention is always tiled, so there are no rows for -fa off; those below are for -fa on");
  }
}

}  // namespace conclave::cli
