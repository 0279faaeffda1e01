#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// llama.cpp has flags such as -ngl, which a usual parser reads as -n with the value "gl".
namespace conclave::cli {

// "-ngl" for "--n-gpu-layers"; empty if the flag has no such spelling.
std::string_view short_spelling(std::string_view long_flag);

// Whether it is a comma list of on, off, auto and their like.
bool is_switch_list(std::string_view text);

// Rewrites those flags to their long forms, and throws an Error for one that is unknown. Values are left alone.
std::vector<std::string> respell(std::span<char* const> arguments,
                                 const std::function<bool(const std::string& flag)>& takes_value);

}  // namespace conclave::cli
