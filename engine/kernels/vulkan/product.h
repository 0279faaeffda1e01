#pragma once

// One multiplication by weights, which picks its shader by the number of tokens.

#include <map>

#include "engine/kernels/vulkan/setup.h"

namespace conclave::vulkan {

struct Norm {
  Source weights;  // Null for no norm.
  float epsilon = 0;
};

// The rows to multiply in one run of an op. Products that take them in the same form share the launch that rounds them.
struct Operand {
  Buffer values;
  int64_t stride;
  Norm norm;

  struct Rounded {
    Buffer records;
    Buffer factors;
  };
  std::map<uint, Rounded> forms;

  int64_t rows() const { return values.elements / stride; }
};

// Which matrix each row of the result has, in one run of an op. Products share the launch that sorts by it.
struct Grouping {
  int64_t tokens;
  int64_t ways = 1;  // The experts or heads of each token.
  Buffer ids;        // Of the experts. Otherwise each way has the matrix of its own number.

  struct Sorted {
    Buffer tiles;
    Buffer order;
  };
  std::map<int64_t, Sorted> tile_sizes;

  bool routed() const { return ids.elements > 0; }
};

// How one token's results become the experts' sum, with no launch more. The routed experts' product and the shared
// expert's both have it, and so must be of one Product::split().
struct SingleSum {
  Buffer gates;
  Buffer sum;
  Buffer counters;
  bool with_shared;
  int64_t split;
};

struct Result {
  Buffer values;
  int64_t stride = 0;  // If the rows are not adjacent. Other launches of the op may then write between them.
  Buffer residual;
  float scale = 1;
  std::optional<SingleSum> single_sum;
};

class Product {
 public:
  struct Shape {
    int64_t ways = 1;
    int64_t inputs = 1;  // The operand's rows for each token.
    bool routed = false;
  };

  Product(Setup& setup, const Linear& linear, const Shape& shape, const Linear* up = nullptr,
          const std::optional<Activation>& activation = {});

  int64_t columns() const { return matrix_.arguments.columns; }
  int64_t outputs() const { return matrix_.arguments.rows / (paired_ ? 2 : 1); }
  bool has_single() const { return single_room_ > 0; }

  // How many invocations share out each row, when the launch has `tiles` rows of workgroups.
  int64_t split(int64_t tiles) const;

  void launch(const char* name, Operand& operand, Grouping& grouping, const Result& result) const;

 private:
  struct Tiled {
    const Pipeline* pipeline;
    const Pipeline* round;
    uint form;
    int64_t tokens;  // Of a tile,
    int64_t rows;    // and of a workgroup, or zero if that goes by split().
  };

  Tiled choose_wide(Setup& setup, const Tensor& weight) const;
  const Operand::Rounded& round(const Tiled& shader, Operand& operand) const;
  const Grouping::Sorted& sort(const Tiled& shader, Grouping& grouping) const;
  void launch_single(const char* name, const Operand& operand, const Grouping& grouping, const Result& result) const;
  auto arguments(const Grouping& grouping, const Result& result) const;

  Context& context_;
  Matrix matrix_;
  bool paired_;
  std::optional<Activation> activation_;
  int64_t single_room_;
  const Pipeline* single_;
  Tiled narrow_;
  Tiled wide_;
  const Pipeline* sort_;
};

}  // namespace conclave::vulkan
