#include "engine/runtime/devices.h"

#include "engine/core/error.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/kernels/reference/reference_backend.h"

namespace conclave {

std::unique_ptr<Backend> make_backend(std::string_view device, int threads) {
  // "none" is llama.cpp's word for no GPU.
  if (device == "cpu" || device == "none") return std::make_unique<CpuBackend>(threads);
  if (device == "reference") return std::make_unique<ReferenceBackend>();
  fail("there is no device \"{}\"; this build has cpu and reference", device);
}

}  // namespace conclave
