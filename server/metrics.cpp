#include <fmt/format.h>

#include <numeric>

#include "server/routes.h"

namespace conclave::server {
namespace {

// Beyond this, a series for each expert would weigh on every scrape, so they are left to a route of their own.
constexpr size_t kMaxExpertSeries = 8192;

// Prometheus's text format, version 0.0.4.
class Exposition {
 public:
  void family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text_ += fmt::format("# HELP conclave_{0} {1}\n# TYPE conclave_{0} {2}\n", name, help, type);
  }

  // Of the last family. `rest` follows its name: a suffix, labels, or both.
  void sample(std::string_view rest, auto value) { text_ += fmt::format("conclave_{}{} {}\n", name_, rest, value); }

  void gauge(std::string_view name, auto value, std::string_view help) {
    family(name, "gauge", help);
    sample("", value);
  }

  void counter(std::string_view name, auto value, std::string_view help) {
    family(name, "counter", help);
    sample("", value);
  }

  void histogram(std::string_view name, const Histogram& times, std::string_view help) {
    family(name, "histogram", help);
    int64_t count = 0;
    for (size_t i = 0; i < Histogram::kBounds.size(); ++i) {
      count += times.buckets[i];
      sample(fmt::format(R"(_bucket{{le="{}"}})", Histogram::kBounds[i]), count);
    }
    sample(R"(_bucket{le="+Inf"})", times.count);
    sample("_sum", times.sum);
    sample("_count", times.count);
  }

  Document document() && { return {"text/plain; version=0.0.4; charset=utf-8", std::move(text_)}; }

 private:
  std::string_view name_;
  std::string text_;
};

void add_requests(Exposition& out, const EngineStats& stats, const Traffic& traffic) {
  out.gauge("requests_running", stats.running, "Requests that are being computed.");
  out.gauge("requests_waiting", stats.waiting, "Requests in the queue, the preempted ones included.");
  out.family("requests_total", "counter", "Requests that have ended, by how.");
  out.sample(R"({outcome="finished"})", stats.finished - stats.failed);
  out.sample(R"({outcome="failed"})", stats.failed);
  out.sample(R"({outcome="cancelled"})", stats.cancelled);
  out.sample(R"({outcome="overloaded"})", traffic.turned_away.load());
  out.counter("preemptions_total", stats.preemptions, "Times that a request gave way because the pool was full.");
  out.histogram("queue_seconds", stats.queue_time, "From a request's arrival to its first step.");
  out.histogram("time_to_first_token_seconds", stats.time_to_first_token, "From a request's arrival.");
  out.histogram("time_between_tokens_seconds", stats.time_between_tokens, "From a token to the next of its reply.");
}

void add_work(Exposition& out, const EngineStats& stats) {
  out.counter("steps_total", stats.steps, "Passes through the model.");
  out.counter("prompt_tokens_total", stats.prompt_tokens, "Prompt tokens that were computed.");
  out.counter("prompt_seconds_total", stats.prompt_seconds, "Time spent on prompt tokens.");
  out.counter("generated_tokens_total", stats.generated_tokens, "Tokens of replies.");
  out.counter("decode_seconds_total", stats.decode_seconds, "Time spent on tokens of replies.");
  out.counter("draft_tokens_total", stats.drafted_tokens, "Tokens that speculation proposed.");
  out.counter("accepted_draft_tokens_total", stats.accepted_drafts, "Proposed tokens that were right.");
  out.counter("disk_read_bytes_total", stats.disk.bytes, "Bytes read for weights that do not fit in memory.");
  out.counter("disk_wait_seconds_total", stats.disk.waited_seconds, "Time that steps waited for experts to be read.");
}

void add_cache(Exposition& out, const EngineStats& stats, const EngineInfo& info) {
  out.counter("cached_tokens_total", stats.cached_tokens, "Prompt tokens that came from the prefix cache.");
  out.gauge("cache_capacity_tokens", info.cache_tokens, "The size of the pool.");
  out.gauge("cache_used_tokens", stats.used_cache_tokens, "The part of the pool that running requests hold.");
  out.gauge("cache_kept_tokens", stats.kept_cache_tokens, "The part of the pool that is kept only for reuse.");
  out.gauge("cache_snapshots", stats.snapshots, "Saved states of sliding-window and recurrent layers.");
}

void add_layers(Exposition& out, const EngineStats& stats) {
  if (stats.expert_tokens.empty()) return;
  const auto add = [&](std::string_view name, std::string_view help, uint64_t (*reduce)(std::span<const uint64_t>)) {
    out.family(name, "counter", help);
    for (size_t start = 0; start < stats.expert_tokens.size(); start += stats.experts) {
      out.sample(fmt::format(R"({{layer="{}"}})", start / stats.experts),
                 reduce(std::span(stats.expert_tokens).subspan(start, stats.experts)));
    }
  };
  add("routed_tokens_total", "The sum of the tokens of a routed layer's experts.",
      [](std::span<const uint64_t> counts) { return std::reduce(counts.begin(), counts.end()); });
  add("busiest_expert_tokens_total", "The tokens of the expert that has had the most in a routed layer.",
      [](std::span<const uint64_t> counts) { return std::ranges::max(counts); });
}

void add_experts(Exposition& out, const EngineStats& stats) {
  if (stats.expert_tokens.empty()) return;
  out.family("expert_tokens_total", "counter", "Tokens that were routed to an expert.");
  for (size_t i = 0; i < stats.expert_tokens.size(); ++i) {
    out.sample(fmt::format(R"({{layer="{}",expert="{}"}})", i / stats.experts, i % stats.experts),
               stats.expert_tokens[i]);
  }
}

}  // namespace

Answer metrics(const Service& service, const Field&) {
  const EngineStats stats = service.engine->stats();
  Exposition out;
  add_requests(out, stats, *service.traffic);
  add_work(out, stats);
  add_cache(out, stats, service.engine->info());
  add_layers(out, stats);
  if (stats.expert_tokens.size() <= kMaxExpertSeries) add_experts(out, stats);
  return std::move(out).document();
}

Answer expert_metrics(const Service& service, const Field&) {
  Exposition out;
  add_experts(out, service.engine->stats());
  return std::move(out).document();
}

}  // namespace conclave::server
