#pragma once

#include <span>
#include <string>
#include <string_view>

// llama-bench's flags for what conclave does in only one way. They add no rows.
namespace conclave::cli {

struct FixedFlag {
  std::string_view name;
  std::string_view values;  // A comma list of those that describe that way. Empty if no value would change a rate.
  std::string_view reason;

  std::string help() const;
  // Throws an Error if the comma list has any other value.
  void check(std::string_view given) const;
};

std::span<const FixedFlag> fixed_bench_flags();

// For -fa's comma list. It gives a notice if that would turn the tiles off.
void check_flash_attention(const std::string& given);

}  // namespace conclave::cli
