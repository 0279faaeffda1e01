#include "engine/graph/expert_slots.h"

#include "engine/core/error.h"

namespace conclave {

MatrixKind::MatrixKind(const Linear& linear)
    : name_(linear.weight.name),
      format_(linear.weight.format),
      rows_(linear.weight.rows),
      columns_(linear.weight.columns),
      slots_(linear.weight.experts()),
      biased_(!linear.bias.empty()) {}

const Linear& MatrixKind::replacement(const Experts& experts, int expert, int slot) const {
  const Linear* found = nullptr;
  for (const Linear* linear : {experts.gate ? &*experts.gate : nullptr, &experts.up, &experts.down}) {
    if (!linear || linear->weight.name != name_) continue;
    if (found) fail("the experts of {} have two tensors named {}", experts.label, name_);
    found = linear;
  }
  if (!found) fail("the experts of {} have no tensor named {}", experts.label, name_);
  const Tensor& weight = found->weight;
  if (weight.format != format_ || weight.rows != rows_ || weight.columns != columns_) {
    fail("tensor {} was built as {} [{}, {}], and cannot take {} [{}, {}]", name_, format_->name, rows_, columns_,
         weight.format->name, weight.rows, weight.columns);
  }
  if (found->bias.empty() == biased_) fail("tensor {} was built with{} a bias", name_, biased_ ? "" : "out");
  if (expert < 0 || expert >= weight.experts() || slot < 0 || slot >= slots_) {
    fail("cannot put expert {} of {} in slot {} of {} of tensor {}", expert, weight.experts(), slot, slots_, name_);
  }
  return *found;
}

void fail_for_want_of_slots(const Experts& experts) {
  fail("no kernel was built with the experts of {}", experts.label);
}

}  // namespace conclave
