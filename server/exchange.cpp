#include "server/exchange.h"

#include "server/log.h"

namespace conclave::server {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};
constexpr std::chrono::seconds kKeepAliveInterval{5};

Generation submit(Engine& engine, Inference& inference) {
  try {
    return engine.submit(std::move(inference.request));
  } catch (const ContextExceeded& error) {
    throw ApiError(400, error.what(), inference.prompt_field, "context_length_exceeded");
  } catch (const Error& error) {
    throw ApiError(400, error.what(), inference.prompt_field);
  }
}

}  // namespace

Exchange::Exchange(Engine& engine, Inference inference, std::string_view path, Client client)
    : generation_(submit(engine, inference)),
      writer_(std::move(inference.writer)),
      path_(path),
      client_(std::move(client)) {}

Exchange::~Exchange() {
  if (!finish_) {
    log_info(fmt::format("{}: cancelled after {} tokens", path_, tokens_));
  } else if (finish_->reason == Finish::Reason::error) {
    log_warning(fmt::format("{}: failed after {} tokens: {}", path_, tokens_, finish_->error));
  } else {
    log_info(fmt::format("{}: {} prompt tokens in {:.3f} s, {} generated in {:.3f} s", path_, finish_->prompt_tokens,
                         finish_->prompt_seconds, finish_->completion_tokens, finish_->decode_seconds));
  }
}

std::optional<Event> Exchange::poll() {
  if (client_.server_is_stopping) throw ApiError(503, "the server is shutting down", {}, "shutting_down");
  if (client_.is_gone()) throw ApiError(499, "the client closed its end of the connection");
  std::optional<Event> event = generation_.next(kPollInterval);
  if (!event) return event;
  tokens_ += event->token.has_value();
  finish_ = event->finish;
  if (finish_ && finish_->reason == Finish::Reason::error) throw ApiError(500, finish_->error);
  return event;
}

std::string Exchange::collect() {
  std::vector<Event> events;
  while (!finish_) {
    if (std::optional<Event> event = poll()) events.push_back(std::move(*event));
  }
  return writer_->whole(events);
}

void Exchange::stream(const std::function<bool(const std::string&)>& send) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_sent = Clock::now();
  const auto deliver = [&](const std::string& text) {
    if (text.empty()) return true;
    last_sent = Clock::now();
    return send(text);
  };
  try {
    for (bool open = deliver(writer_->begin()); open && !finish_;) {
      if (const std::optional<Event> event = poll()) open = deliver(writer_->write(*event));
      if (open && Clock::now() - last_sent >= kKeepAliveInterval) open = deliver(": keep-alive\n\n");
    }
  } catch (const ApiError& error) {
    send(writer_->failure(error));
  } catch (const std::exception& error) {
    send(writer_->failure({500, error.what()}));
  }
}

}  // namespace conclave::server
