#pragma once

// A GPU packs a gate and its up projection as one matrix. These say why that cannot be done, if it cannot.

#include <string>

#include "engine/graph/ops.h"

namespace conclave {

inline std::optional<std::string> why_not_interleaved(const ops::GateUp& op) {
  if (!op.up || op.up->weight.format == op.gate.weight.format) return std::nullopt;
  return std::string("the gate is ")
      .append(op.gate.weight.format->name)
      .append(" and the up projection ")
      .append(op.up->weight.format->name);
}

inline std::optional<std::string> why_not_interleaved(const ops::ExpertBlock& op) {
  const std::optional<std::string> routed = why_not_interleaved(op.gate_up);
  return routed || !op.shared ? routed : why_not_interleaved(op.shared->gate_up);
}

}  // namespace conclave
