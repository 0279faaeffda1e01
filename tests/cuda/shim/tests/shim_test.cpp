// The shim is worth something only if it catches faulty kernels, and if its twins compute what the device does.

#include <numeric>

#include "engine/core/half.h"
#include "engine/kernels/cuda/launch.cuh"
#include "tests/support/errors.h"

namespace conclave::cuda {
namespace {

using ::testing::Contains;
using ::testing::Each;

constexpr int kThreads = 128;
using IntKernel = void (*)(int*, Turn);

// Launches the kernels in turn over one zeroed number for each thread of a block, and gives the numbers.
std::vector<int> run(std::initializer_list<IntKernel> kernels, dim3 blocks = 1, size_t shared_bytes = 0) {
  Context context{read_device_facts(0), cudaStreamPerThread};
  const auto memory = allocate_device(kThreads * sizeof(int));
  int* numbers = reinterpret_cast<int*>(memory.get());
  for (const IntKernel kernel : kernels) launch(context, {"test", blocks, kThreads, shared_bytes}, kernel, numbers);
  check(cudaStreamSynchronize(context.stream), "the test");
  return {numbers, numbers + kThreads};
}

template <bool kMeets, int kFlipped>
__global__ void exchange(int* out, Turn turn) {
  turn.wait();
  int* shared = reinterpret_cast<int*>(dynamic_shared());
  shared[threadIdx.x] = 1;
  if (kMeets) kFlipped < kWarp ? __syncwarp() : __syncthreads();
  out[threadIdx.x] = shared[threadIdx.x ^ kFlipped];
}

TEST(Shim, AMissingBarrierChangesTheResult) {
  constexpr size_t kBytes = kThreads * sizeof(int);
  EXPECT_THAT(run({exchange<true, 1>}, 1, kBytes), Each(1));
  EXPECT_THAT(run({exchange<true, 32>}, 1, kBytes), Each(1));
  EXPECT_THAT(run({exchange<false, 1>}, 1, kBytes), Contains(-1));
  EXPECT_THAT(run({exchange<false, 32>}, 1, kBytes), Contains(-1));
}

__global__ void write_ones(int* out, Turn turn) {
  turn.wait();
  out[threadIdx.x] = 1;
}

template <bool kEarly>
__global__ void add_one(int* out, Turn turn) {
  const int before = out[threadIdx.x];
  turn.wait();
  out[threadIdx.x] = (kEarly ? before : out[threadIdx.x]) + 1;
}

TEST(Shim, ReadingBeforeTheTurnChangesTheResult) {
  EXPECT_THAT(run({write_ones, add_one<false>}), Each(2));
  EXPECT_THAT(run({write_ones, add_one<true>}), Each(1));
}

template <int kPending>
__global__ void copy_twice(int* out, Turn turn) {
  turn.wait();
  int* shared = reinterpret_cast<int*>(dynamic_shared()) + 8 * threadIdx.x;
  for (const int at : {0, 4}) {
    copy_async(shared + at, out);
    commit_copies();
  }
  await_copies<kPending>();
  __syncthreads();
  out[threadIdx.x] = shared[0] + shared[4];
}

TEST(Shim, ACopyArrivesOnlyWhenItIsAwaited) {
  EXPECT_THAT(run({write_ones, copy_twice<0>}, 1, 32 * kThreads), Each(2));
  EXPECT_THAT(run({write_ones, copy_twice<1>}, 1, 32 * kThreads), Each(0));
  EXPECT_THAT(run({write_ones, copy_twice<2>}, 1, 32 * kThreads), Each(-2));
}

TEST(Shim, ThreadsThatHaveEndedHoldUpNoBarrier) {
  const IntKernel kernel = [](int* out, Turn turn) {
    turn.wait();
    if (threadIdx.x < 40) out[threadIdx.x] = __syncthreads_or(threadIdx.x == 39) + __syncthreads_or(false);
  };
  const std::vector<int> out = run({kernel});
  EXPECT_EQ(std::reduce(out.begin(), out.end()), 40);
}

TEST(Shim, BlocksRunInShuffledOrder) {
  const IntKernel kernel = [](int* out, Turn turn) {
    turn.wait();
    if (threadIdx.x == 0) out[blockIdx.x] = atomicAdd(out + kThreads - 1, 1);
  };
  std::vector<int> order = run({kernel}, 20), sorted(20);
  order.resize(20);
  std::iota(sorted.begin(), sorted.end(), 0);
  EXPECT_NE(order, sorted);
  EXPECT_THAT(order, ::testing::UnorderedElementsAreArray(sorted));
}

TEST(Shim, FaultyKernelsAndLaunchesAreReported) {
  const IntKernel divergent = [](int*, Turn turn) {
    turn.wait();
    threadIdx.x % 2 ? __syncwarp() : __syncthreads();
  };
  const IntKernel partial = [](int*, Turn turn) {
    turn.wait();
    if (threadIdx.x % 2) warp_sum(1);
  };
  const IntKernel impatient = [](int*, Turn turn) {
    if (threadIdx.x != 77) turn.wait();
  };
  EXPECT_ERROR(run({divergent}), "deadlock");
  EXPECT_ERROR(run({partial}), "only some lanes");
  EXPECT_ERROR(run({write_ones, impatient}), "did not take its turn exactly once (thread 77");
  EXPECT_ERROR(run({write_ones}, 0), "invalid configuration");
  EXPECT_ERROR(run({write_ones}, dim3(1, 65536)), "invalid configuration");
  EXPECT_ERROR(run({write_ones}, 1, 100 << 10), "invalid argument");
  EXPECT_THAT(run({write_ones}, 3, 99 << 10), Each(1));
}

TEST(ShimDeathTest, StrayAndMisalignedAccessesEndTheProgram) {
  const IntKernel stray = [](int* out, Turn) { out[kThreads] = 1; };
  const IntKernel misaligned = [](int* out, Turn) { out[0] = reinterpret_cast<const int4*>(out + 2)->x; };
  EXPECT_DEATH(run({stray}), "heap-buffer-overflow");
  EXPECT_DEATH(run({misaligned}), "misaligned address");
  EXPECT_DEATH(run({exchange<true, 1>}, 1, kThreads * sizeof(int) - 4), "use-after-poison");
}

TEST(Shim, ShufflesStayInsideTheirWidth) {
  const IntKernel kernel = [](int* out, Turn turn) {
    turn.wait();
    const int lane = lane_index();
    const int results[] = {__shfl_sync(kAllLanes, lane, 11, 8),     __shfl_up_sync(kAllLanes, lane, 2, 8),
                           __shfl_down_sync(kAllLanes, lane, 7, 8), __shfl_xor_sync(kAllLanes, lane, 5),
                           __reduce_max_sync(kAllLanes, -lane - 1), __popc(__ballot_sync(kAllLanes, lane > 6))};
    if (threadIdx.x == 9) std::ranges::copy(results, out);
  };
  EXPECT_THAT(std::span<const int>(run({kernel})).first(6), ::testing::ElementsAre(11, 9, 9, 12, -1, 25));
}

int left_at(int row, int k) { return (3 * row + 5 * k) % 17 - 8; }
int right_at(int k, int column) { return (7 * k + column * column) % 13 - 6; }

// Row-major tiles go through ldmatrix and mma as the PTX manual has them, which ties the layouts of the two together.
__global__ void multiply_from_shared(int* out, Turn turn) {
  turn.wait();
  if (warp_index() > 0) return;
  alignas(16) __shared__ Half left[16][16], right[16][16];
  const int lane = lane_index();
  for (int at = lane; at < 256; at += kWarp) {
    left[at / 16][at % 16] = Half::nearest(left_at(at / 16, at % 16));
    right[at / 16][at % 16] = Half::nearest(right_at(at / 16, at % 16));
  }
  __syncwarp();
  Pair a[4], b[4];
  load_matrices(a, &left[lane % 16][lane / 16 * 8]);
  load_matrices_transposed(b, &right[lane % 16][lane / 16 * 8]);
  float c[4] = {1, 1, 1, 1};
  mma(c, a, b[0], b[1]);
  for (int i = 0; i < 4; ++i) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = c[i];
}

TEST(Shim, TensorCoreTwinsMultiplyMatrices) {
  std::vector<int> expected(16 * 8, 1);
  for (int at = 0; at < 16 * 8; ++at) {
    for (int k = 0; k < 16; ++k) expected[at] += left_at(at / 8, k) * right_at(k, at % 8);
  }
  EXPECT_EQ(run({multiply_from_shared}), expected);
}

TEST(Shim, HalvesRoundToNearestEvenAndSaturate) {
  for (Pair bits = 0; bits < 0x7BFF; ++bits) {
    const float2 neighbours = unpack_halves(bits | (bits + 1) << 16);
    const float middle = (neighbours.x + neighbours.y) / 2;
    ASSERT_EQ(pack_halves(neighbours.x, -middle), bits | (0x8000 | (bits + bits % 2)) << 16);
    ASSERT_EQ(pack_halves(nextafterf(middle, 0), nextafterf(middle, INFINITY)), bits | (bits + 1) << 16);
  }
  EXPECT_EQ(pack_halves(1e9F, -INFINITY), 0xFBFF7BFF);
  EXPECT_TRUE(std::isnan(unpack_halves(pack_halves(NAN, 0)).x));
  EXPECT_EQ(multiply_halves(pack_halves(300, 3), pack_halves(300, -2)), 0x7C00 | pack_halves(0, -6));
  EXPECT_EQ(subtract_halves(pack_halves(1027, 1), pack_halves(1032, 1)), pack_halves(-5, 0));
}

}  // namespace
}  // namespace conclave::cuda
