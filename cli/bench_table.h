#pragma once

#include <string>

#include "cli/bench_result.h"

// Results in llama-bench's Markdown table.
namespace conclave::cli {

struct BenchColumns {
  bool step = false;    // Only if -b or -ub was given.
  bool cache = false;   // Only if some cache is not f16.
  bool places = false;  // Only if -ngl or -ncmoe makes some rows differ.
  size_t backend_width = 10;
  size_t test_width = 15;
};

struct TableRow {
  std::string header;  // Two lines, for a table that starts with this row.
  std::string line;
};

TableRow table_row(const BenchResult& result, const BenchColumns& columns);
TableRow table_row(const LoadResult& result, const BenchColumns& columns);

}  // namespace conclave::cli
