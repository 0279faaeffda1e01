#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "engine/text/tokenizer.h"

namespace conclave::cli {

// A UTF-8 file's tokens, after those that the model starts a text with. A byte order mark and the last line's end are
// dropped, every other line ends in \n, and no text yields a control token. With a limit, the rest of a long file is
// not read. Throws an Error that names the line if the file is not such text.
std::vector<Token> read_tokens(const std::filesystem::path& path, const Tokenizer& tokenizer,
                               std::optional<size_t> limit);

}  // namespace conclave::cli
