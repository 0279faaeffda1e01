#pragma once

#include "server/routes.h"

namespace conclave::server {

std::string openai_error_body(const ApiError& error);

// What surrounds the one choice of a chat or text completion: the id, the usage, the order of a stream's chunks.
class OpenAiWriter : public ReplyWriter {
 public:
  std::string begin() override { return {}; }
  std::string write(const Event& event) final;
  std::string failure(const ApiError& error) final;
  std::string whole(std::span<const Event> events) final;

 protected:
  struct Names {
    std::string_view id_prefix;
    std::string_view object;
    std::string_view chunk_object;
  };

  OpenAiWriter(const Service& service, const Field& body, const Names& names);

  // The choice's own fields for these events. Every event comes once, in order.
  virtual Json choice(std::span<const Event> events, bool streamed) = 0;

  std::string chunk(Json fields) const;
  // Valid UTF-8: part of a character is spelled bytes:\xe2\x80.
  std::string spell(Token token) const;

  const Tokenizer& tokenizer_;

 private:
  Json envelope(std::string_view object) const;

  Names names_;
  std::string id_;
  std::string model_;
  std::time_t created_ = std::time(nullptr);
  bool include_usage_;
  bool spells_ids_;
};

}  // namespace conclave::server
