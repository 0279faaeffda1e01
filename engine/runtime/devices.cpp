#include "engine/runtime/devices.h"

#include "engine/core/error.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/kernels/reference/reference_backend.h"
#ifdef CONCLAVE_CUDA
#include "engine/kernels/cuda/cuda_backend.h"
#endif

namespace conclave {

std::unique_ptr<Backend> make_backend(std::string_view device, int threads) {
  // "none" and "CUDA0" are llama.cpp's words for no GPU and for the first.
  if (device == "cpu" || device == "none") return std::make_unique<CpuBackend>(threads);
  if (device == "reference") return std::make_unique<ReferenceBackend>();
  const bool cuda = device == "cuda" || device == "CUDA0";
#ifdef CONCLAVE_CUDA
  if (cuda) return std::make_unique<CudaBackend>(threads);
  fail("there is no device \"{}\"; this build has auto, cuda, cpu and reference", device);
#else
  if (cuda) fail("cannot use CUDA: this build was made without it");
  fail("there is no device \"{}\"; this build has auto, cpu and reference", device);
#endif
}

std::function<bool()> defer_loading(Backend& backend) {
  auto* cpu = dynamic_cast<CpuBackend*>(&backend);
  if (!cpu) return nullptr;
  cpu->defer_packing();
  return [cpu] { return cpu->pack_some(); };
}

void use_device(std::string_view device, int threads, [[maybe_unused]] const Notice& notice, const BackendUser& use) {
  if (device != kAutomaticDevice) return use(make_backend(device, threads));
#ifdef CONCLAVE_CUDA
  try {
    if (const auto reason = CudaBackend::why_unavailable()) throw Error(*reason);
    return use(make_backend("cuda", threads));
  } catch (const Error& error) {
    if (notice) notice(fmt::format("running on the CPU: {}", error.what()));
  }
#endif
  use(make_backend("cpu", threads));
}

}  // namespace conclave
