#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace conclave {

// The two long lists of a tokenizer.json. As JSON values they would take several times the time and memory.
struct TokenizerLists {
  std::vector<std::string> pieces;  // By id; empty where an id is skipped.
  std::string merge_text;           // The left and right halves of all merges, end to end.
  std::vector<size_t> merge_ends;   // Where each half ends.

  // Makes room for the piece with this id; throws if that is past the limit.
  std::string& piece(uint64_t id);
};

// Gives the document with `model.vocab` and `model.merges` left empty; their contents go to `lists`.
nlohmann::json parse_tokenizer_file(std::string_view text, TokenizerLists& lists);

}  // namespace conclave
