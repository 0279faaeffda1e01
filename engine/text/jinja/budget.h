#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

namespace conclave::jinja {

// Templates come with model files, so all that one can use up has a bound. These four hold the stack under 2 MiB.
inline constexpr int max_syntax_depth = 100;       // Blocks and brackets inside one another.
inline constexpr int max_expression_height = 400;  // Also counts the links of a chain such as a + b + c.
inline constexpr int max_evaluation_depth = 1000;  // Blocks and expressions under way, through all macro calls.
inline constexpr int max_value_depth = 256;        // Lists and dicts inside one another.
inline constexpr size_t max_source_bytes = size_t{1} << 20;

// What one rendering may use. A step is a node of the template, an element of a list or 16 bytes of text.
struct Limits {
  size_t steps = 100'000'000;
  size_t text_bytes = size_t{64} << 20;  // Of any one string, and so of the output.
  size_t memory_bytes = size_t{512} << 20;
};

// While it lives, the work of this thread counts against `limits`. Without one, the functions below do nothing.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
};

void spend(size_t steps = 1);
inline void spend_bytes(size_t bytes) { spend(1 + bytes / 16); }
void check_text_size(size_t bytes);

// Memory that counts against the budget for as long as its owner lives.
class Allocation {
 public:
  Allocation() = default;
  Allocation(Allocation&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  ~Allocation();

  void grow(size_t bytes);

 private:
  size_t bytes_ = 0;
};

// One level of recursion. Throws, naming `what`, if `depth` would pass `limit`.
class Descent {
 public:
  Descent(int& depth, int limit, std::string_view what);
  ~Descent() { --depth_; }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;

 private:
  int& depth_;
};

}  // namespace conclave::jinja
