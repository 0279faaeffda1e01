#include "engine/core/tensor.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <fstream>
#include <numeric>

#include "engine/core/memory.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace conclave {
namespace {

using ::testing::ElementsAre;

template <class T>
const std::byte* bytes(const std::vector<T>& values) {
  return reinterpret_cast<const std::byte*>(values.data());
}

TEST(Tensor, DescribesItsShape) {
  const std::vector<float> values(24);
  const auto shape = [&](int experts, int rows, int columns) {
    return Tensor::contiguous("t", weight_format("F32"), experts, rows, columns, bytes(values)).shape();
  };
  EXPECT_EQ(shape(2, 3, 4), "[2, 3, 4]");
  EXPECT_EQ(shape(1, 3, 4), "[3, 4]");
  EXPECT_EQ(shape(1, 1, 4), "[4]");
}

RC_GTEST_PROP(Tensor, AnyChainOfViewsReadsTheRightValues, (bool narrow)) {
  const int experts = *rc::gen::inRange(1, 4), rows = *rc::gen::inRange(1, 9), columns = *rc::gen::inRange(1, 9);
  std::vector<float> wide(experts * rows * columns);
  std::iota(wide.begin(), wide.end(), 0.0F);
  std::vector<uint16_t> halves(wide.size());  // BF16 holds integers up to 256 exactly.
  for (size_t i = 0; i < wide.size(); ++i) halves[i] = std::bit_cast<uint32_t>(wide[i]) >> 16;
  Tensor view = Tensor::contiguous("t", weight_format(narrow ? "BF16" : "F32"), experts, rows, columns,
                                   narrow ? bytes(halves) : bytes(wide));

  std::function<int(int, int)> place = [=](int row, int column) { return row * columns + column; };
  for (int views = *rc::gen::inRange(0, 5); views > 0; --views) {
    const int kind = *rc::gen::element(0, 1, 2), length = kind == 0 ? view.rows : view.columns;
    const int first = *rc::gen::inRange(0, length), step = *rc::gen::element(1, 2, 3);
    const int count = (length - first + step - 1) / step;
    if (kind == 0) {
      view = view.select_rows(first, step, count);
      place = [=](int row, int column) { return place(first + row * step, column); };
    } else if (kind == 1) {
      view = view.select_columns(first, step, count);
      place = [=](int row, int column) { return place(row, first + column * step); };
    } else {
      view = view.transposed();
      place = [=](int row, int column) { return place(column, row); };
    }
  }
  std::vector<float> wanted(view.elements());
  for (int i = 0; i < view.elements(); ++i) {
    const int row = i / view.columns;
    const int expert = row / view.rows;
    wanted[i] = expert * rows * columns + place(row % view.rows, i % view.columns);
  }
  RC_ASSERT(view.decode() == wanted);
}

TEST(Tensor, JoinsMxfp4CodesWithTheirExponents) {
  constexpr float kMagnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  std::vector<uint8_t> codes(2 * 32);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i * 37 + 11;
  const std::vector<uint8_t> exponents = {1, 1, 127, 129};
  const Tensor tensor{"t", &weight_format("MXFP4"), 2, 64, {{bytes(codes), 32, 0, bytes(exponents), 2}}};
  const std::vector<float> row = tensor.select_rows(1, 2, 1).decode();
  for (int i = 0; i < 64; ++i) {
    const int code = codes[32 + i / 2] >> (i % 2 * 4) & 15;
    EXPECT_EQ(row[i], kMagnitudes[code & 7] * (code & 8 ? -1 : 1) * (i < 32 ? 1 : 4)) << i;
  }
  EXPECT_ERROR(tensor.transposed(), "tensor t is quantised");
}

TEST(Tensor, KeepsItsFileAndCanBeReadAfterARelease) {
  const testing::TempDir folder;
  std::vector<float> values(2 * 3 * 1000);
  std::iota(values.begin(), values.end(), 0.0F);
  auto file = std::make_shared<const MappedFile>(
      folder.write("t", {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}));
  const Tensor tensor = Tensor::contiguous("t", weight_format("F32"), 2, 3, 1000, file->bytes().data(), file);
  file.reset();
  tensor.release(1, 1, 2);
  tensor.transposed().release(1, 999, 1);
  EXPECT_EQ(tensor.decode(), values);
}

// A fault maps the pages around it too, which include some that were released.
TEST(MappedFile, LeavesNothingResidentAfterItIsReadAndReleasedInPieces) {
  constexpr size_t kPiece = 300'000, kPieces = 20;
  const testing::TempDir folder;
  const std::filesystem::path path = folder.write("pieces", std::string(kPiece * kPieces, 'x'));
  const MappedFile file(path);
  for (size_t at = 0; at < kPiece * kPieces; at += kPiece) {
    ASSERT_EQ(file.text().substr(at, kPiece), std::string(kPiece, 'x'));
    file.release(&file.bytes()[at], kPiece);
  }
  std::ifstream maps("/proc/self/smaps");
  std::string word;
  while (maps >> word && !word.ends_with("/pieces")) continue;
  while (maps >> word && word != "Rss:") continue;
  ASSERT_TRUE(maps >> word);
  EXPECT_EQ(word, "0");
}

TEST(MappedFile, NamesWhatItCannotOpen) {
  const testing::TempDir folder;
  EXPECT_EQ(MappedFile(folder.write("empty", "")).text(), "");
  EXPECT_ERROR(MappedFile(folder.path() / "absent"), "absent: No such file");
  EXPECT_ERROR(MappedFile{folder.path()}, "is not a regular file");
}

TEST(Memory, IsZeroedOrRefused) {
  const Memory memory(3);
  EXPECT_THAT(std::span(memory.data(), memory.size()), ElementsAre(std::byte{}, std::byte{}, std::byte{}));
  EXPECT_EQ(Memory(0).size(), 0);
  EXPECT_ERROR(Memory{size_t{1} << 62}, "cannot allocate");
}

}  // namespace
}  // namespace conclave
