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

// Has the backend leave what it can of loading until later. Gives the function that does a little more of that, and
// tells whether there was any to do; or none, if the backend loads everything at once.
std::function<bool()> defer_loading(Backend& backend);

using BackendUser = std::function<void(std::unique_ptr<Backend>)>;

// Calls `use` with the device's backend, and gives the device's name as it is listed: "cpu", "CUDA0", "Vulkan1".
// The automatic device is that of use_first_gpu(), or else the CPU.
std::string use_device(std::string_view device, int threads, const Notice& notice, const BackendUser& use);

}  // namespace conclave
