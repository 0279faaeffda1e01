#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/kernels/reference/reference_backend.h"
#include "tests/models/logits.h"

namespace conclave::testing {

std::vector<Device> devices() {
  const auto from_disk = [] {
    auto backend = std::make_unique<CpuBackend>(2);
    backend->limit_expert_memory(1 << 30);
    return backend;
  };
  return {
      {"reference", [] { return std::make_unique<ReferenceBackend>(); }, 1e-4F, 1e-4F},
      {"cpu", [] { return std::make_unique<CpuBackend>(2); }, 0.02F, 0.3F},
      {"cpu_from_disk", from_disk, 0.02F, 0.3F},
  };
}

}  // namespace conclave::testing
