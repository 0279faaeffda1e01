#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace conclave::cli {

// The parts between commas, empty ones included.
std::vector<std::string_view> split_commas(std::string_view text);

// A comma list as llama-bench takes it, of N, FIRST-LAST, FIRST-LAST+STEP and FIRST-LAST*FACTOR. Throws an Error that
// names the faulty part.
std::vector<int64_t> parse_number_list(std::string_view text, int64_t lowest, int64_t highest);

}  // namespace conclave::cli
