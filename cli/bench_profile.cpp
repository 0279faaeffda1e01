#include "cli/bench_profile.h"

#include <algorithm>
#include <map>

namespace conclave::cli {

StepProfile::StepProfile(const std::vector<KernelTime>& times, const BenchTest& test, double test_seconds,
                         std::optional<double> bandwidth)
    : bytes_per_second(bandwidth) {
  std::map<int64_t, int64_t> steps_by_size;
  for (const KernelTime& time : times) {
    steps_by_size[time.step_tokens] = std::max(steps_by_size[time.step_tokens], time.steps);
  }
  for (const auto& [size, count] : steps_by_size) {
    steps += count;
    tokens += size * count;
  }
  for (const KernelTime& time : times) {
    auto kernel = std::ranges::find(kernels, time.name, &KernelShare::name);
    if (kernel == kernels.end()) kernel = kernels.insert(kernel, {time.name});
    for (KernelShare* share : {&*kernel, &total}) {
      share->launches += static_cast<double>(time.launches) / steps;
      share->seconds += time.seconds / steps;
      share->weight_bytes += time.weight_bytes / steps;
    }
  }
  std::ranges::sort(kernels, std::greater(), &KernelShare::seconds);
  // Generation's first step, which gives the first token, is profiled but not timed.
  wall_seconds = test_seconds / (test.prompt ? steps : test.generated);
}

std::string markdown_profile(const StepProfile& profile, const BenchTest& test) {
  std::string text = fmt::format(
      "the mean of {} steps with {} tokens in all\n\n"
      "| kernel                   | launches | us/launch |   us/step |  share |   GB/s |\n"
      "| ------------------------ | -------: | --------: | --------: | -----: | -----: |\n",
      profile.steps, profile.tokens);
  // A GPU's rates need no fraction.
  const double rate = profile.bytes_per_second.value_or(profile.weight_bytes_per_second());
  const int decimals = rate < 200e9;
  const auto add_row = [&](const KernelShare& kernel) {
    const double microseconds = kernel.seconds * 1e6;
    const bool reads = kernel.weight_bytes > 0 && kernel.seconds > 0;
    text +=
        fmt::format("| {:<24} | {:>8.4g} | {:>9.2f} | {:>9.1f} | {:>5.1f}% | {:>6} |\n", kernel.name, kernel.launches,
                    microseconds / kernel.launches, microseconds, 100 * kernel.seconds / profile.total.seconds,
                    reads ? fmt::format("{:.{}f}", kernel.weight_bytes / kernel.seconds / 1e9, decimals) : "");
  };
  std::ranges::for_each(profile.kernels, add_row);
  add_row(profile.total);
  const std::optional<double> share = profile.bandwidth_share();
  return text +
         fmt::format("\n{}: {:.1f} us a step unprofiled, {:.1f} us in kernels; {:.3f} GB of weights, {} {:.{}f} GB/s\n",
                     test.name(), profile.wall_seconds * 1e6, profile.total.seconds * 1e6,
                     profile.total.weight_bytes / 1e9, share ? fmt::format("{:.1f}% of", 100 * *share) : "read at",
                     rate / 1e9, decimals);
}

}  // namespace conclave::cli
