#include "cli/perplexity_report.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "cli/statistics.h"
#include "cli/terminal.h"

namespace conclave::cli {
namespace {

struct Figure {
  std::string_view title;
  std::string key;
  double value;
  std::optional<double> error;
};

Figure mean_figure(std::string_view title, const std::string& key, const std::vector<double>& samples) {
  const Spread spread(samples);
  return {title, key, spread.mean, spread.error};
}

Figure geometric_figure(std::string_view title, const std::string& key, const std::vector<double>& logarithms) {
  const Spread spread(logarithms);
  return {title, key, std::exp(spread.mean), std::exp(spread.mean) * spread.error};
}

std::vector<Figure> list_figures(const PerplexityResult& result) {
  const Figure perplexity = geometric_figure("perplexity", "perplexity", result.model.losses);
  if (result.divergences.empty()) return {perplexity};
  // Token by token, since most of the spread is the text's, and the same for both models.
  std::vector<double> excess = result.model.losses;
  for (size_t i = 0; i < excess.size(); ++i) excess[i] -= result.reference.losses[i];
  return {perplexity,
          geometric_figure("reference's perplexity", "reference_perplexity", result.reference.losses),
          geometric_figure("ratio of perplexities", "perplexity_ratio", excess),
          mean_figure("KL divergence, mean", "kl_divergence", result.divergences),
          {"KL divergence, median", "kl_divergence_p50", percentile(result.divergences, 50)},
          {"KL divergence, 99%", "kl_divergence_p99", percentile(result.divergences, 99)},
          {"KL divergence, maximum", "kl_divergence_max", percentile(result.divergences, 100)},
          mean_figure("same top token", "same_top", result.same_top)};
}

}  // namespace

std::string text_report(const PerplexityResult& result) {
  std::string text;
  const auto add = [&](std::string_view title, const std::string& value) {
    text += fmt::format("{:<24}{}\n", title, printable_line(value));
  };
  add("model", result.model.name + " on " + result.model.backend);
  if (!result.divergences.empty()) add("reference", result.reference.name + " on " + result.reference.backend);
  add("scored tokens", fmt::format("{} in {} chunk{} of {}", result.model.losses.size(), result.chunks,
                                   result.chunks == 1 ? "" : "s", result.context));
  for (const Figure& figure : list_figures(result)) {
    add(figure.title,
        fmt::format("{:.6f}", figure.value) + (figure.error ? fmt::format(" ± {:.6f}", *figure.error) : ""));
  }
  return text;
}

std::string json_report(const PerplexityResult& result) {
  nlohmann::ordered_json report{{"model", result.model.name}, {"backend", result.model.backend}};
  if (!result.divergences.empty()) {
    report.update({{"reference", result.reference.name}, {"reference_backend", result.reference.backend}});
  }
  report.update({{"n_ctx", result.context}, {"n_chunks", result.chunks}, {"n_scored", result.model.losses.size()}});
  for (const Figure& figure : list_figures(result)) {
    report[figure.key] = figure.value;
    if (figure.error) report[figure.key + "_error"] = *figure.error;
  }
  return report.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

}  // namespace conclave::cli
