#pragma once

#include <string>
#include <string_view>

#include "cli/bench_result.h"

// Results under llama-bench's field names, as csv, json or jsonl.
namespace conclave::cli {

// The first record of an output comes with what opens that.
std::string record_text(const BenchResult& result, std::string_view format, bool first);
std::string record_text(const LoadResult& result, std::string_view format, bool first);

// What follows the last record.
std::string_view records_end(std::string_view format);

}  // namespace conclave::cli
