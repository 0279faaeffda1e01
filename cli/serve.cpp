#include "cli/commands.h"
#include "cli/progress/progress_bar.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/log.h"
#include "server/server.h"

namespace conclave::cli {

void serve(const ServeSettings& settings) {
  // Loading leaves nothing to tidy, and a download resumes. A second signal cuts a slow shutdown short.
  exit_on({SIGINT, SIGTERM});
  server::Server server(settings.access);
  std::unique_ptr<Engine> engine = load_engine(settings.model, settings.engine);
  const EngineInfo info = engine->info();
  const std::string name = settings.alias.empty() ? settings.model.name() : settings.alias;

  SignalCatcher stop({SIGINT, SIGTERM});
  server.serve({std::move(engine), name, settings.defaults});
  server::log_info(printable_line(fmt::format("{}: {}", name, summarize(info))));
  server::log_info(fmt::format("the cache holds {} tokens in up to {}; a step computes up to {}", info.cache_tokens,
                               format_bytes(info.cache_bytes), info.step_tokens));
  if (info.context > info.trained_context) {
    server::log_warning(fmt::format("the model was trained for a context of only {} tokens", info.trained_context));
  }
  if (!settings.access.is_loopback() && settings.access.api_keys.empty()) {
    server::log_warning("there is no --api-key, so anyone who can reach this address can use the model");
  }
  server::log_info("listening on " + server.url());
  stop.wait();
  server::log_info("shutting down");
}

}  // namespace conclave::cli
