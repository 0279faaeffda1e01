#include "server/openai_writer.h"

#include <nlohmann/json.hpp>
#include <random>

#include "engine/text/utf8.h"

namespace conclave::server {
namespace {

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

std::string data_event(const std::string& text) { return "data: " + text + "\n\n"; }

Json only_choice(Json fields, const Finish* finish) {
  fields["index"] = 0;
  fields["finish_reason"] = finish ? Json(finish->reason == Finish::Reason::length ? "length" : "stop") : Json();
  return Json::array({std::move(fields)});
}

Json usage(const Finish& finish) {
  return {{"prompt_tokens", finish.prompt_tokens},
          {"completion_tokens", finish.completion_tokens},
          {"total_tokens", finish.prompt_tokens + finish.completion_tokens}};
}

Json timings(const Finish& finish) {
  Json result;
  const auto add = [&](const std::string& phase, int64_t tokens, int64_t timed_tokens, double seconds) {
    const bool timed = timed_tokens > 0 && seconds > 0;
    result[phase + "_n"] = tokens;
    result[phase + "_ms"] = 1000 * seconds;
    result[phase + "_per_token_ms"] = timed ? 1000 * seconds / timed_tokens : 0;
    result[phase + "_per_second"] = timed ? timed_tokens / seconds : 0;
  };
  add("prompt", finish.prompt_tokens, finish.prompt_tokens, finish.prompt_seconds);
  // The first token comes of the prompt's last step.
  add("predicted", finish.completion_tokens, finish.completion_tokens - 1, finish.decode_seconds);
  return result;
}

const char* error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

std::string openai_error_body(const ApiError& error) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return to_text({{"error",
                   {{"message", error.what()},
                    {"type", error_type(error.status)},
                    {"param", or_null(error.param)},
                    {"code", or_null(error.code)}}}});
}

OpenAiWriter::OpenAiWriter(const Service& service, const Field& body, const Names& names)
    : tokenizer_(service.engine->tokenizer()),
      names_(names),
      id_(random_id(names.id_prefix)),
      model_(service.model_name),
      include_usage_(body["stream_options"]["include_usage"].flag_or(false)),
      spells_ids_(body["return_tokens_as_token_ids"].flag_or(false)) {}

std::string OpenAiWriter::write(const Event& event) {
  std::string text;
  Json fields = choice({&event, 1}, true);
  if (!event.text.empty() || !event.reasoning.empty() || !fields["logprobs"].is_null()) text = chunk(std::move(fields));
  if (!event.finish) return text;

  Json last = envelope(names_.chunk_object);
  last["choices"] = only_choice(choice({}, true), &*event.finish);
  if (include_usage_) {
    last["usage"] = nullptr;
    text += data_event(to_text(last));
    last["choices"] = Json::array();
    last["usage"] = usage(*event.finish);
  }
  last["timings"] = timings(*event.finish);
  return text + data_event(to_text(last)) + data_event("[DONE]");
}

std::string OpenAiWriter::failure(const ApiError& error) {
  return data_event(openai_error_body(error)) + data_event("[DONE]");
}

std::string OpenAiWriter::whole(std::span<const Event> events) {
  const Finish finish = events.back().finish.value_or(Finish{});
  Json reply = envelope(names_.object);
  reply["choices"] = only_choice(choice(events, false), &finish);
  reply["usage"] = usage(finish);
  reply["timings"] = timings(finish);
  return to_text(reply);
}

std::string OpenAiWriter::chunk(Json fields) const {
  Json result = envelope(names_.chunk_object);
  result["choices"] = only_choice(std::move(fields), nullptr);
  if (include_usage_) result["usage"] = nullptr;
  return data_event(to_text(result));
}

std::string OpenAiWriter::spell(Token token) const {
  if (spells_ids_) return fmt::format("token_id:{}", token);
  const std::string_view bytes = tokenizer_.bytes(token);
  if (to_valid_utf8(bytes) == bytes) return std::string(bytes);
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) text += fmt::format("\\x{:02x}", byte);
  return text;
}

Json OpenAiWriter::envelope(std::string_view object) const {
  return {{"id", id_}, {"object", object}, {"created", created_}, {"model", model_}};
}

}  // namespace conclave::server
