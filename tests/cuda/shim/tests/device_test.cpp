#include "engine/kernels/cuda/device.h"

#include <thread>

#include "engine/kernels/cuda/cuda_backend.h"
#include "tests/cuda/shim/fake_device.h"
#include "tests/kernels/expert_layers.h"
#include "tests/support/errors.h"

namespace conclave::testing {
namespace {

class FakeDevice : public ::testing::Test {
 protected:
  void TearDown() override {
    shim::fake_device = {};
    shim::uses_of_another_device = 0;
    cuda::select_device(0);
  }
};

TEST_F(FakeDevice, WithNoDriverTheBackendSaysSo) {
  EXPECT_EQ(CudaBackend::why_unavailable(), std::nullopt);
  shim::fake_device.driver_version = 0;
  EXPECT_EQ(CudaBackend::why_unavailable(), "no NVIDIA driver is installed");
  EXPECT_ERROR(CudaBackend(1).allocate(1), "no NVIDIA driver is installed");
}

TEST_F(FakeDevice, AMissingOrOldGpuIsNamed) {
  shim::fake_device.capability = 75;
  EXPECT_ERROR(CudaBackend(1).allocate(1), "compute capability 7.5, and 8.0 is needed");
  shim::fake_device.count = 0;
  EXPECT_ERROR(CudaBackend(1).allocate(1), "no CUDA-capable device");
}

TEST_F(FakeDevice, TooLittleMemoryGivesTheNumbersAndFreedMemoryComesBack) {
  shim::fake_device.memory_bytes = 64 << 20;
  CudaBackend backend(1);
  auto held = backend.allocate(32 << 20);
  EXPECT_ERROR(backend.allocate(52 << 20), "0.05 GiB more of GPU memory is needed, and 0.03 GiB is free");
  held.reset();
  EXPECT_EQ(backend.free_device_bytes(), 64U << 20);
}

TEST_F(FakeDevice, DevicesAreListedAndOneTooManyIsRefused) {
  shim::fake_device.count = 2;
  const std::vector<CudaBackend::Listed> devices = CudaBackend::list_devices();
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_EQ(devices[1].memory_bytes, shim::fake_device.memory_bytes);
  EXPECT_EQ(devices[1].why_unusable, std::nullopt);
  EXPECT_ERROR(CudaBackend(1, 2).allocate(1), "there is no CUDA2, and the last is CUDA1");
}

TEST_F(FakeDevice, AnotherDevicesMemoryAndStreamAreRefused) {
  shim::fake_device.count = 2;
  const auto first = cuda::allocate_device(4);
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  cuda::select_device(1);
  const auto second = cuda::allocate_device(4);
  EXPECT_EQ(cudaMemsetAsync(first.get(), 0, 4, cudaStreamPerThread), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaMemsetAsync(second.get(), 0, 4, stream), cudaErrorInvalidDevice);
  EXPECT_EQ(shim::uses_of_another_device, 2);
  cuda::select_device(0);
  EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
}

TEST_F(FakeDevice, BackendsOnTwoDevicesTakeTurnsOnAnyThread) {
  shim::fake_device.count = 2;
  RandomWeights weights;
  const Experts all = random_experts(weights, "layer", {"Q8_0", 3, 2, 64, 32}), held = all.only(std::array{0, 1});
  const Choices choices = random_choices(weights, held, 3);
  ReferenceBackend reference;
  const std::vector<float> expected =
      ExpertLayers(reference, std::array{all.only(std::array{2, 1})}, 3).run(0, choices);

  struct Place {
    std::optional<CudaBackend> backend;
    std::optional<ExpertLayers> layers;
  } places[3];
  const auto each = [&](const std::function<void(Place&)>& work) {
    std::thread([&] { std::ranges::for_each(places, work); }).join();
  };
  each([&](Place& place) { place.backend.emplace(1, &place != &places[1]); });
  each([&](Place& place) { place.layers.emplace(*place.backend, std::array{held}, 3); });
  EXPECT_LT(places[0].backend->free_device_bytes(), places[1].backend->free_device_bytes());
  each([&](Place& place) { place.backend->load_expert(all, 2, 0); });
  for (int step = 0; step < 3; ++step) {
    each([&](Place& place) { place.layers->start(0, choices); });
    for (Place& place : places) EXPECT_LE(relative_error(place.layers->sums(0), expected), 4e-3);
  }
  each([](Place& place) { place.layers.reset(); });
  each([](Place& place) { place.backend.reset(); });
  EXPECT_EQ(shim::uses_of_another_device, 0);
  for (const int index : {0, 1}) EXPECT_EQ(CudaBackend(1, index).free_device_bytes(), shim::fake_device.memory_bytes);
}

}  // namespace
}  // namespace conclave::testing
