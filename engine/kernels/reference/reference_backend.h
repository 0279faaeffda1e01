#pragma once

#include "engine/graph/backend.h"

namespace conclave {

// Plain ops on one thread, written like the maths and summed in double precision: the oracle for every other backend.
class ReferenceBackend : public Backend {
 public:
  std::string name() const override { return "reference"; }
  Choice select(const Op& op) const override;
  Kernel build(const Op& op, const Sizes& capacity) override;
  size_t cache_bytes_per_token(const Heads& heads) const override;
  std::shared_ptr<std::byte> allocate(size_t bytes) override;
};

}  // namespace conclave
