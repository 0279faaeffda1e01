#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/graph/backend.h"
#include "engine/runtime/gpus.h"

namespace conclave {

inline constexpr std::string_view kAutomaticDevice = "auto";

// Throws, with the names of the devices, if there is none of this name.
std::unique_ptr<Backend> make_backend(std::string_view device, int threads);

// Whether it is the CPU or the reference, by any of their names.
bool names_no_gpu(std::string_view device);

// Has the backend leave what it can of loading until later. Gives the function that does a little more of that, and
// tells whether there was any to do; or none, if the backend loads everything at once.
std::function<bool()> defer_loading(Backend& backend);

struct ChosenDevice {
  std::string name;  // As it is listed: "cpu", "CUDA0", "Vulkan1".
  std::unique_ptr<Backend> backend;
  std::vector<std::string> other_gpus;  // For the experts that it has no room for.
};

using BackendUser = std::function<void(ChosenDevice)>;

// Calls `use` with the device, or with the first of several GPUs that commas or slashes part. The automatic device is
// that of use_first_gpu(), with the others of its kind, or else the CPU.
void use_device(std::string_view device, int threads, const Notice& notice, const BackendUser& use);

}  // namespace conclave
