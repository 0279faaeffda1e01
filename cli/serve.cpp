#include "cli/commands.h"
#include "cli/progress/progress_bar.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/log.h"
#include "server/server.h"

namespace conclave::cli {
namespace {

void log_plan(const EngineInfo& info, const Request& defaults) {
  const uint64_t weights =
      info.disk ? info.disk->dense_bytes + info.disk->pool_bytes : info.weight_bytes - info.weight_bytes_elsewhere;
  const uint64_t total = weights + info.work_bytes + info.cache_bytes + info.window_bytes + info.state_bytes;
  std::string memory = fmt::format("memory: up to {} of {} available: weights {}, a step {}, cache {}",
                                   format_bytes(total), format_bytes(info.available_bytes), format_bytes(weights),
                                   format_bytes(info.work_bytes), format_bytes(info.cache_bytes));
  std::string cache = fmt::format("cache: {} tokens in {}", info.cache_tokens, info.cache_format);
  if (info.window_bytes) memory += ", windows " + format_bytes(info.window_bytes);
  if (info.state_bytes) memory += ", recurrent state " + format_bytes(info.state_bytes);
  if (info.window_tokens) cache += fmt::format(", {} for sliding windows", info.window_tokens);
  if (info.snapshots) cache += fmt::format(", {} snapshots", info.snapshots);
  server::log_info(memory);
  server::log_info(fmt::format("{}; prefix reuse is {}", cache, defaults.cache_prompt ? "on" : "off unless asked for"));
  server::log_info(fmt::format("steps: up to {} tokens of {} request{}; speculation is {}", info.step_tokens,
                               info.parallel, info.parallel == 1 ? "" : "s", info.speculation ? "on" : "off"));
}

}  // namespace

void serve(const ServeSettings& settings) {
  // Loading leaves nothing to tidy, and a download resumes. A second signal cuts a slow shutdown short.
  exit_on({SIGINT, SIGTERM});
  Job job(settings.rank_timeout);
  if (!job.leads()) return job.follow(settings.model, settings.engine);
  server::Server server(settings.access);
  std::unique_ptr<Engine> engine = job.load_engine(settings.model, settings.engine);
  const EngineInfo info = engine->info();
  const std::string name = settings.alias.empty() ? settings.model.name() : settings.alias;

  SignalCatcher stop({SIGINT, SIGTERM});
  server.serve({std::move(engine), name, settings.defaults});
  server::log_info(printable_line(fmt::format("{}: {}", name, summarize(info))));
  log_plan(info, settings.defaults);
  if (info.context > info.trained_context) {
    server::log_warning(fmt::format("the model was trained for a context of only {} tokens", info.trained_context));
  }
  if (!settings.access.is_loopback() && settings.access.api_keys.empty()) {
    server::log_warning("there is no --api-key, so anyone who can reach this address can use the model");
  }
  server::log_info("listening on " + server.url());
  stop.wait();
  job.note_stopping();
  server::log_info("shutting down");
}

}  // namespace conclave::cli
