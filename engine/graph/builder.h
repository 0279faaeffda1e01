#pragma once

#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace conclave {

struct Routes {
  ValueId ids;
  ValueId weights;
};

// Adds plain ops to a graph, and works out their shapes. Inputs that do not fit an op throw.
class GraphBuilder {
 public:
  // Labels the nodes added from here on.
  void set_label(std::string label) { label_ = std::move(label); }
  Graph finish(std::vector<ValueId> outputs) &&;

  ValueId size(Extent constant);
  ValueId size_of(ValueId x, size_t axis);
  ValueId size_product(ValueId left, ValueId right);
  ValueId size_quotient(ValueId left, ValueId right);
  ValueId reshape(ValueId x, const std::vector<ValueId>& sizes);

  // The host makes values of these kinds, once it has the inputs.
  std::vector<ValueId> exchange(std::vector<ValueId> inputs, const std::vector<Value>& outputs);

  ValueId embed(Tensor table);
  ValueId select_outputs(ValueId x);
  ValueId rms_norm(ValueId x, std::vector<float> weight, float epsilon, int64_t groups = 1);
  // These two work on the innermost axis, and keep the others.
  ValueId columns(ValueId x, int64_t first, int64_t count);
  ValueId concat(ValueId left, ValueId right);
  ValueId multiply(ValueId left, ValueId right);
  ValueId sigmoid(ValueId x);
  ValueId add(ValueId left, ValueId right);
  ValueId scale(ValueId x, float factor);
  ValueId glu(ValueId gate, ValueId up, Activation activation);
  ValueId matmul(ValueId x, Linear linear);
  ValueId head_matmul(ValueId x, Linear heads);

  Routes route(ValueId logits, Routing routing);
  ValueId expert_matmul(ValueId x, ValueId ids, Linear experts);
  ValueId weighted_sum(ValueId results, ValueId weights);

  ValueId rope(ValueId x, ops::Rope rope);
  // There are values unless the heads are latent.
  ValueId attention(ValueId queries, ValueId keys, std::optional<ValueId> values, ops::Attention attention);
  ValueId convolution(ValueId x, ops::Convolution convolution);
  ValueId scan(ValueId xbc, ValueId dt, ops::Scan scan);

 private:
  const Shape& shape(ValueId id) const { return graph_[id].shape; }
  // The innermost extent but for unit ones.
  int64_t width(ValueId id) const;
  void require_elements(std::string_view op, ValueId id, const Shape& wanted) const;
  // Gives the last node one more output.
  ValueId append_output(Value value);
  ValueId append(Op op, std::vector<ValueId> inputs, Shape shape, Value::Type type = Value::Type::floats);

  Graph graph_;
  std::string label_;
};

}  // namespace conclave
