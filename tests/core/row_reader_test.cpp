#include "engine/core/row_reader.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace conclave {
namespace {

std::string random_bytes(size_t count) {
  std::string bytes(count, 0);
  std::ranges::generate(bytes, std::minstd_rand(count));
  return bytes;
}

// Two experts of 300 rows and 256 columns in each layout. The scales lie in a file of their own.
class Layouts {
 public:
  Tensor plain(const char* format) const {
    return Tensor::contiguous("t", weight_format(format), 2, 300, 256, codes_->bytes().data() + 100, codes_);
  }
  Tensor with_exponents() const {
    Tensor tensor = with_scales("MXFP4", 128);
    for (size_t start = 0; Slice & slice : tensor.slices) {
      slice.exponents = &scales_->bytes()[start += 3000];
      slice.exponent_stride = 8;
    }
    return tensor;
  }
  Tensor with_tile_scales() const {
    Tensor tensor = with_scales("FP8", 256);
    for (size_t start = 0; Slice & slice : tensor.slices) {
      slice.tile_scales = {&scales_->bytes()[start += 4088], &weight_format("F32")};
    }
    return tensor;
  }

 private:
  Tensor with_scales(const char* format, size_t row_stride) const {
    Tensor tensor = plain(format);
    for (Slice& slice : tensor.slices) {
      slice.row_stride = row_stride;
      slice.files.push_back(scales_);
    }
    return tensor;
  }

  testing::TempDir folder_;
  std::shared_ptr<MappedFile> codes_ = std::make_shared<MappedFile>(folder_.write("codes", random_bytes(307'300)));
  std::shared_ptr<MappedFile> scales_ = std::make_shared<MappedFile>(folder_.write("scales", random_bytes(8400)));
};

RC_GTEST_PROP(RowReader, GivesTheRowsThatTheMappingHas, ()) {
  static const Layouts layouts;
  static const std::array kinds{layouts.plain("Q8_0"), layouts.plain("BF16").transposed(), layouts.with_exponents(),
                                layouts.with_tile_scales()};
  const Tensor& whole = kinds[*rc::gen::element(0, 1, 2, 3)];
  const int64_t half = whole.rows / 2, step = *rc::gen::element(1, 2);
  const std::array tensors{whole.select_rows(0, step, half), whole.select_rows(step == 1 ? half : 1, step, half)};
  RowReader reader;
  for (int round = 0; round < 2; ++round) {
    const int64_t expert = *rc::gen::element(0, 1), first = *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, half));
    const int64_t count = *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, half - first)) + 1;
    const std::span views = reader.read(tensors, {expert, first, count});
    std::vector<std::byte> mapped(whole.row_bytes()), read(whole.row_bytes());
    for (int64_t index = 0; index < 2 * count; ++index) {
      const std::byte* expected = tensors[index % 2].row(expert, first + index / 2, mapped.data());
      const std::byte* actual = views[index % 2].row(0, index / 2, read.data());
      RC_ASSERT(actual != expected && std::memcmp(actual, expected, whole.row_bytes()) == 0);
    }
  }
}

TEST(RowReader, ReadsInterleavedRowsOnce) {
  const Tensor whole = Layouts().plain("Q8_0");
  RowReader reader;
  reader.read(std::array{whole.select_rows(0, 2, 150), whole.select_rows(1, 2, 150)}, {1, 0, 150});
  EXPECT_NEAR(reader.bytes_read(), whole.bytes() / 2.0, 2 * MappedFile::kReadAlignment);
}

TEST(RowReader, LeavesRowsInMemoryWhereTheyAre) {
  const std::vector<float> values{1, 2, 3, 4};
  const std::array tensor{
      Tensor::contiguous("t", weight_format("F32"), 1, 2, 2, std::as_bytes(std::span(values)).data())};
  RowReader reader;
  EXPECT_THAT(reader.read(tensor, {0, 1, 1})[0].decode(), ::testing::ElementsAre(3, 4));
  EXPECT_EQ(reader.bytes_read(), 0);
}

int cached_pages(const MappedFile& file) {
  std::vector<unsigned char> pages(file.bytes().size() / getpagesize() + 1);
  EXPECT_EQ(mincore(const_cast<std::byte*>(file.bytes().data()), file.bytes().size(), pages.data()), 0);
  return std::ranges::count(pages, 1);
}

// O_DIRECT refuses a buffer that is not aligned as some file systems refuse any.
TEST(MappedFile, ReadsPastThePageCacheWithOrWithoutDirectReads) {
  const testing::TempDir folder;
  const std::string bytes = random_bytes(1 << 20);
  const std::filesystem::path path = folder.write("file", bytes);
  const int descriptor = open(path.c_str(), O_RDONLY);
  fsync(descriptor);
  close(descriptor);
  const MappedFile file(path);
  file.evict();
  const int kept = cached_pages(file);  // All, where the file system is in memory.
  const Memory out(bytes.size());
  for (const size_t skew : {0, 1}) {
    file.read(1 << 16, {out.data() + skew, 1 << 18});
    EXPECT_EQ(std::memcmp(out.data() + skew, &bytes[1 << 16], 1 << 18), 0);
    EXPECT_EQ(cached_pages(file), kept);
  }
}

TEST(MappedFile, ReadsAFileThatIsDeletedButNotOneThatIsCutShort) {
  const testing::TempDir folder;
  const std::filesystem::path path = folder.write("file", std::string(10'000, 'x'));
  const MappedFile file(path);
  const Memory out(8192);
  std::filesystem::resize_file(path, 5000);
  std::filesystem::remove(path);
  file.read(0, {out.data(), 4096});
  EXPECT_EQ(static_cast<char>(out.data()[4095]), 'x');
  EXPECT_ERROR(file.read(4096, {out.data(), 8192}),
               "file: it has been cut short, and no longer has byte 5000 of 10000");
}

}  // namespace
}  // namespace conclave
