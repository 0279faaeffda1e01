#include "engine/core/environment.h"
#include "engine/kernels/vulkan/cache_file.h"
#include "engine/kernels/vulkan/device.h"
#include "engine/kernels/vulkan/driver.h"
#include "engine/kernels/vulkan/embedded_shaders.h"

namespace conclave::vulkan {
namespace {

// A driver checks that the contents are of its own version, and otherwise starts afresh.
std::filesystem::path cache_path(const Adapter& adapter) {
  const vk::PhysicalDeviceProperties properties = adapter.physical.getProperties();
  return cache_folder() / "conclave" / fmt::format("vulkan-{:x}-{:x}.cache", properties.vendorID, properties.deviceID);
}

vk::raii::Pipeline compile(Driver& driver, std::span<const uint32_t> code, std::span<const uint32_t> constants) {
  const vk::raii::ShaderModule module =
      driver.device.createShaderModule({.codeSize = code.size_bytes(), .pCode = code.data()});
  std::vector<vk::SpecializationMapEntry> entries;
  for (uint32_t id = 0; id < constants.size(); ++id) {
    entries.push_back({id, static_cast<uint32_t>(id * sizeof(uint32_t)), sizeof(uint32_t)});
  }
  const vk::SpecializationInfo values{static_cast<uint32_t>(entries.size()), entries.data(), constants.size_bytes(),
                                      constants.data()};
  const vk::PipelineShaderStageCreateInfo stage{.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups,
                                                .stage = vk::ShaderStageFlagBits::eCompute,
                                                .module = *module,
                                                .pName = "main",
                                                .pSpecializationInfo = &values};
  return driver.device.createComputePipeline(driver.pipeline_cache, {.stage = stage, .layout = *driver.layout});
}

}  // namespace

vk::raii::PipelineCache load_pipeline_cache(const Adapter& adapter, const vk::raii::Device& device) {
  const std::string saved = read_cache_file(cache_path(adapter));
  return device.createPipelineCache({.initialDataSize = saved.size(), .pInitialData = saved.data()});
}

const Pipeline* Device::pipeline(std::string_view shader, std::vector<uint32_t> constants) {
  Driver& driver = *driver_;
  constants.insert(constants.begin(), facts().subgroup_size);
  std::pair key(std::string(shader), std::move(constants));
  const std::lock_guard lock(driver.mutex);
  if (const auto found = driver.pipelines.find(key); found != driver.pipelines.end()) return &found->second;
  Pipeline made{driver.attempt(fmt::format("compiling the shader {}", shader),
                               [&] { return compile(driver, embedded_shader(shader), key.second); })};
  return &driver.pipelines.emplace(std::move(key), std::move(made)).first->second;
}

void Device::save_pipelines() {
  Driver& driver = *driver_;
  const std::lock_guard lock(driver.mutex);
  if (std::exchange(driver.saved_pipelines, driver.pipelines.size()) == driver.pipelines.size()) return;
  const std::vector<uint8_t> data = driver.attempt("saving pipelines", [&] { return driver.pipeline_cache.getData(); });
  write_cache_file(cache_path(driver.adapter), {reinterpret_cast<const char*>(data.data()), data.size()});
}

}  // namespace conclave::vulkan
