#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_context_8;
struct pcre2_real_match_data_8;

namespace conclave {

// A tokenizer's pattern, written for Oniguruma and run by PCRE2.
class Regex {
 public:
  struct Match {
    size_t begin = 0;
    size_t end = 0;
  };

  // The state of a search: one for each thread.
  class Searcher {
   public:
    explicit Searcher(const Regex& regex);
    // The first match at or after `from`. `text` must be valid UTF-8.
    std::optional<Match> find(std::string_view text, size_t from);

   private:
    const Regex& regex_;
    std::shared_ptr<pcre2_real_match_data_8> data_;
  };

  explicit Regex(std::string_view pattern);

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  std::shared_ptr<pcre2_real_match_context_8> limits_;
};

}  // namespace conclave
