#include <nlohmann/json.hpp>

#include "engine/text/utf8.h"
#include "server/routes.h"

namespace conclave::server {

Answer health(const Service&, const Field&) { return R"({"status":"ok"})"; }

Answer models(const Service& service, const Field&) {
  const EngineInfo& info = service.engine->info();
  // Clients look for the context under vLLM's name or in llama-server's `meta`.
  const Json model = {{"id", service.model_name},
                      {"object", "model"},
                      {"created", service.created},
                      {"owned_by", "conclave"},
                      {"max_model_len", info.context},
                      {"meta",
                       {{"n_ctx", info.context},
                        {"n_ctx_train", info.trained_context},
                        {"n_vocab", info.vocabulary_size},
                        {"n_params", info.parameters},
                        {"size", info.weight_bytes}}}};
  return to_text({{"object", "list"}, {"data", Json::array({model})}});
}

Answer tokenize(const Service& service, const Field& body) {
  const Tokenizer& tokenizer = service.engine->tokenizer();
  const bool with_pieces = body["with_pieces"].flag_or(false);
  const Tokenizer::Options options{.add_special = body["add_special"].flag_or(false),
                                   .parse_special = body["parse_special"].flag_or(true)};
  // Written piece by piece: as one JSON value, millions of tokens would take gigabytes.
  std::string list;
  for (const Token token : tokenizer.encode(body["content"].string(), options)) {
    if (!list.empty()) list += ',';
    if (!with_pieces) {
      list += std::to_string(token);
      continue;
    }
    const std::string_view bytes = tokenizer.bytes(token);
    const Json piece =
        to_valid_utf8(bytes) == bytes ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()));
    list += to_text({{"id", token}, {"piece", piece}});
  }
  return R"({"tokens":[)" + list + "]}";
}

Answer detokenize(const Service& service, const Field& body) {
  const Engine& engine = *service.engine;
  return to_text({{"content", engine.tokenizer().decode(body["tokens"].tokens(engine.info().vocabulary_size))}});
}

}  // namespace conclave::server
