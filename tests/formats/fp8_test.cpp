#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "engine/formats/safetensors.h"
#include "tests/support/errors.h"
#include "tests/support/model_files.h"

namespace conclave {
namespace {

using testing::StoredTensor;
using testing::StoredTensors;

TensorMap read_stored(const StoredTensors& tensors) {
  return read_safetensors(testing::TempDir().write("model.safetensors", testing::safetensors(tensors)).parent_path());
}

// Every code stands for 1.
StoredTensor ones(uint64_t experts, uint64_t rows, uint64_t columns) {
  return {"F8_E4M3", {experts, rows, columns}, std::string(experts * rows * columns, '\x38')};
}

// 0, 1, 2 and so on.
StoredTensor counting(uint64_t experts, uint64_t rows, uint64_t columns) {
  StoredTensor tensor{"F32", {experts, rows, columns}};
  for (uint64_t i = 0; i < experts * rows * columns; ++i) {
    const auto value = static_cast<float>(i);
    tensor.bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  return tensor;
}

TEST(Fp8, DecodesAsPyTorchDoes) {
  const TensorMap tensors = read_safetensors(testing::fixture("weights/fp8"));
  EXPECT_EQ(tensors.size(), 4);
  const auto equals = [&](const char* name) {
    return ::testing::Pointwise(::testing::NanSensitiveFloatEq(), tensors.at(name).decode());
  };
  EXPECT_THAT(tensors.at("codes.weight").decode(), equals("codes.values"));
  const Tensor& tiles = tensors.at("tiles.weight");
  EXPECT_EQ(tiles.format->name, "FP8");
  EXPECT_EQ(tiles.shape(), "[133, 135]");
  EXPECT_THAT(tiles.select_rows(0, 3, 45).decode(), equals("tiles.values"));
}

RC_GTEST_PROP(Fp8, AnyChoiceOfRowsKeepsItsScales, ()) {
  constexpr int kColumns = 130;
  const Tensor whole = read_stored({{"w", ones(2, 400, kColumns)}, {"w_scale_inv", counting(2, 4, 2)}}).at("w");
  Tensor view = whole;
  int64_t origin = 0, stride = 1;
  for (int views = *rc::gen::element(1, 2, 3); views > 0; --views) {
    const int64_t first = *rc::gen::inRange<int64_t>(0, view.rows), step = *rc::gen::element(1, 2, 7);
    view = view.select_rows(first, step, (view.rows - first + step - 1) / step);
    origin += first * stride;
    stride *= step;
  }
  std::vector<float> values(kColumns);
  for (int64_t row = 0; row < view.rows; ++row) {
    view.decode_row(1, row, values.data());
    const int64_t tile = 8 + (origin + row * stride) / 128 * 2;
    RC_ASSERT(values[127] == tile && values[128] == tile + 1);
  }
}

TEST(Fp8, ExpertsStoredSinglyKeepTheirOwnScales) {
  const testing::ModelCopy copy("mixtral");
  StoredTensors tensors = copy.tensors();
  const StoredTensor scales = counting(1, 1, 5);
  for (int expert = 0; expert < 5; ++expert) {
    const std::string name = fmt::format("model.layers.0.block_sparse_moe.experts.{}.w1.weight", expert);
    tensors.at(name) = ones(1, 40, 32);
    tensors[name + "_scale_inv"] = {"F32", {1, 1}, scales.bytes.substr(expert * sizeof(float), sizeof(float))};
  }
  copy.set_tensors(tensors);
  const Tensor stacked = open_checkpoint(copy.path()).tensors.at("blk.0.ffn_gate_exps.weight");
  std::vector<float> wanted;
  for (int expert = 0; expert < 5; ++expert) wanted.insert(wanted.end(), 40 * 32, expert);
  EXPECT_EQ(stacked.decode(), wanted);
}

TEST(Fp8, NamesScalesThatDoNotFit) {
  const auto read_with = [](const StoredTensor& scales) {
    return read_stored({{"w", ones(1, 129, 128)}, {"w_scale_inv", scales}});
  };
  EXPECT_EQ(read_with(counting(1, 2, 1)).size(), 1);
  EXPECT_ERROR(read_with(counting(1, 1, 2)),
               "w_scale_inv has shape [2], but FP8 weights of shape [129, 128] need [2, 1]");
  EXPECT_ERROR(read_with(counting(2, 2, 1)), "w_scale_inv has shape [2, 2, 1]");
  EXPECT_ERROR(read_with(ones(1, 2, 1)), "w_scale_inv is in F8_E4M3, but scales must be");
  EXPECT_ERROR(read_stored({{"w", ones(1, 2, 2)}}), "tensor w_scale_inv is missing");
}

}  // namespace
}  // namespace conclave
