#include "engine/core/weight_format.h"

#include <cmath>
#include <cstring>

#include "engine/core/blocks.h"
#include "tests/support/errors.h"
#include "tests/support/model_files.h"

namespace conclave {
namespace {

TEST(WeightFormat, DecodesAsTheGgufPackageDoes) {
  constexpr int64_t kValues = 512;
  for (const WeightFormat& format : weight_formats()) {
    if (format.gguf_type < 0) continue;
    SCOPED_TRACE(format.name);
    // The first byte leaves the blocks unaligned, as a file may.
    const std::string file = " " + testing::read_file(testing::fixture(fmt::format("weights/{}.bin", format.name)));
    ASSERT_EQ(file.size(), 1 + format.bytes(kValues) + kValues * sizeof(float));
    std::vector<float> wanted(kValues), decoded(kValues);
    std::memcpy(wanted.data(), &file[1 + format.bytes(kValues)], kValues * sizeof(float));
    format.decode(reinterpret_cast<const std::byte*>(&file[1]), kValues, decoded.data());
    EXPECT_EQ(decoded, wanted);
  }
}

// The package's levels are ours times `ratio`.
template <class Block>
void check_codebook(float ratio) {
  using Book = typename Block::Book;
  std::string levels;
  for (const uint32_t entry : blocks::kEntries<Book>) {
    for (int i = 0; i < Book::kDigits; ++i)
      levels += static_cast<char>(static_cast<int>(Book::kLevels.at(entry >> blocks::digit_shift(i) & 15) * ratio));
  }
  EXPECT_EQ(levels, testing::read_file(testing::fixture(fmt::format("weights/{}.codebook", Block::kName))));
}

TEST(WeightFormat, CodebooksAreThoseOfTheGgufPackage) {
  check_codebook<blocks::IQ1_S>(0.125F);
  check_codebook<blocks::IQ1_M>(0.125F);
  check_codebook<blocks::IQ2_XXS>(1);
  check_codebook<blocks::IQ2_XS>(1);
  check_codebook<blocks::IQ2_S>(1);
  check_codebook<blocks::IQ3_XXS>(2);
  check_codebook<blocks::IQ3_S>(1);
}

TEST(WeightFormat, IsFoundByName) {
  for (const WeightFormat& format : weight_formats())
    EXPECT_EQ(&weight_format(format.name), &weight_formats()[format.index]);
  EXPECT_ERROR(weight_format("Q9"), "Q9 is not supported; these are: F32, F16");
}

TEST(Half, ConvertsEveryValue) {
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float value = float(Half{static_cast<uint16_t>(bits)});
    ASSERT_EQ(std::signbit(value), bits >= 0x8000) << bits;
    if (exponent == 31) {
      ASSERT_TRUE(fraction ? std::isnan(value) : std::isinf(value)) << bits;
    } else {
      ASSERT_EQ(std::abs(value), exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24))
          << bits;
    }
  }
}

}  // namespace
}  // namespace conclave
