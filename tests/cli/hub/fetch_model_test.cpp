#include "cli/hub/fetch_model.h"

#include <sys/resource.h>

#include <csignal>
#include <future>

#include "cli/hub/files.h"
#include "engine/core/mapped_file.h"
#include "tests/cli/hub/mock_hub.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace conclave::hub {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

// From sha256sum and git hash-object.
constexpr std::string_view digits = "0123456789";
constexpr std::string_view digits_sha256 = "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882";
constexpr std::string_view braces_git_sha1 = "9e26dfeeb6e641a33dae4961196235bdb965b21b";

std::string content_of(const fs::path& path) { return std::string(MappedFile(path).text()); }

std::vector<std::string> files_under(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(folder));
  return names;
}

class FetchModel : public ::testing::Test {
 protected:
  FetchModel() { hub.files = {{"m-Q4_K_M.gguf", std::string(digits)}, {"m-Q8_0.gguf", "eight"}}; }
  ~FetchModel() override { std::fclose(settings.log); }

  fs::path fetch(const std::string& quant = "", Refresh refresh = Refresh::if_missing) {
    return fetch_model("owner/repo" + quant, refresh, settings);
  }

  void use_safetensors() {
    hub.files = {{"config.json", "{}"}, {"tokenizer.json", "tokens"}, {"model.safetensors", std::string(digits)}};
  }

  void list_one_gguf(const std::string& name, const std::string& size, std::string_view hash) {
    hub.raw_listing =
        fmt::format(R"([{{"type":"file","path":"{}","size":{},"oid":"","lfs":{{"oid":"{}"}}}}])", name, size, hash);
  }

  // The Range header of each request for a file since the last call.
  std::vector<std::string> ranges() {
    std::vector<std::string> found;
    for (const auto& request : hub.take_requests())
      if (!request.path.starts_with("/api/")) found.push_back(request.range);
    return found;
  }

  void leave_partial(std::string_view content) {
    home.write(fmt::format("hub/models--owner--repo/blobs/{}.incomplete", digits_sha256), content);
  }

  MockHub hub;
  testing::TempDir home;
  const fs::path folder = home.path() / "hub/models--owner--repo";
  const fs::path log = home.path() / "log";
  Settings settings{.cache = home.path() / "hub",
                    .endpoint = hub.url(),
                    .first_retry_delay = {},
                    .log = std::fopen(log.c_str(), "w")};
};

TEST_F(FetchModel, LaysOutTheCacheAsHuggingfaceHubDoes) {
  use_safetensors();
  const fs::path snapshot = fetch();
  EXPECT_EQ(snapshot, folder / "snapshots" / hub.commit);
  EXPECT_EQ(fs::read_symlink(snapshot / "model.safetensors"), fs::path("../../blobs") / digits_sha256);
  EXPECT_EQ(fs::read_symlink(snapshot / "config.json"), fs::path("../../blobs") / braces_git_sha1);
  EXPECT_EQ(content_of(snapshot / "model.safetensors"), digits);
  EXPECT_EQ(content_of(folder / "refs/main"), hub.commit);
  EXPECT_THAT(content_of(folder / "trees" / (hub.commit + ".json")),
              HasSubstr(fmt::format(R"("lfs_sha256": "{}")", digits_sha256)));
  EXPECT_THAT(files_under(settings.cache),
              AllOf(Contains("CACHEDIR.TAG"),
                    Contains(fmt::format(".locks/models--owner--repo/{}.lock", digits_sha256)), SizeIs(3 * 3 + 3)));
}

TEST_F(FetchModel, FetchesEveryShardInAFolderWithAnOddName) {
  hub.files = {{"Q8_0/m #1?-00001-of-00002.gguf", "one"}, {"Q8_0/m #1?-00002-of-00002.gguf", "two"}};
  const fs::path first = fetch();
  EXPECT_EQ(content_of(first), "one");
  EXPECT_EQ(content_of(first.parent_path() / "m #1?-00002-of-00002.gguf"), "two");
}

TEST_F(FetchModel, FetchesOnlyWhatASafetensorsModelNeeds) {
  for (const char* name : {"config.json", "tokenizer.json", "chat_template.jinja", "a.safetensors", "b.safetensors",
                           "consolidated.safetensors", "original/model.safetensors", "original/config.json",
                           "metal/model.bin", "onnx/model.onnx", "README.md"})
    hub.files[name] = name;
  std::erase_if(hub.files, [](const auto& file) { return file.first.ends_with(".gguf"); });
  hub.files["generation_config.json"] = "";
  hub.files["model.safetensors.index.json"] =
      R"({"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}})";
  hub.page_size = 4;
  EXPECT_THAT(files_under(fetch()),
              UnorderedElementsAre("config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja",
                                   "model.safetensors.index.json", "a.safetensors", "b.safetensors"));
  hub.take_requests();
  fetch();
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(FetchModel, ACachedModelNeedsNoNetworkEvenWithoutASavedListing) {
  const fs::path path = fetch();
  hub.take_requests();
  EXPECT_EQ(fetch(), path);
  fs::remove_all(folder / "trees");
  EXPECT_EQ(fetch(":q4_k_m"), path);
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(FetchModel, CompletesASnapshotThatLacksAFile) {
  use_safetensors();
  hub.files["chat_template.jinja"] = "template";
  const fs::path path = fetch() / "chat_template.jinja";
  fs::remove(fs::canonical(path));
  hub.take_requests();
  fetch();
  EXPECT_EQ(content_of(path), "template");
  EXPECT_THAT(ranges(), SizeIs(1));
}

TEST_F(FetchModel, OnlyARefreshFollowsTheRepositoryAndItKeepsUnchangedFiles) {
  fetch();
  fetch(":Q8_0");
  hub.take_requests();
  hub.commit = std::string(40, 'b');
  hub.files["m-Q4_K_M.gguf"] = "new";
  EXPECT_EQ(content_of(fetch()), digits);
  EXPECT_EQ(content_of(fetch("", Refresh::always)), "new");
  EXPECT_THAT(ranges(), SizeIs(1));
  EXPECT_EQ(fetch(":Q8_0"), folder / "snapshots" / hub.commit / "m-Q8_0.gguf");
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(FetchModel, AnUpdateThatBreaksOffLeavesTheOlderVersionInUse) {
  use_safetensors();
  const fs::path older = fetch();
  hub.commit = std::string(40, 'b');
  hub.files["config.json"] = "{ }";
  hub.files["model.safetensors"] = "new weights";
  hub.files_until_refusal = 1;
  EXPECT_ERROR(fetch("", Refresh::always), "model.safetensors: cannot download");
  EXPECT_EQ(fetch(), older);
}

TEST_F(FetchModel, ARefreshReplacesATruncatedBlob) {
  fs::resize_file(fetch(), 3);
  EXPECT_EQ(content_of(fetch("", Refresh::always)), digits);
}

TEST_F(FetchModel, ResumesAfterEachBreakForAsLongAsItGains) {
  hub.cut_after = 1;
  EXPECT_EQ(content_of(fetch()), digits);
  EXPECT_THAT(ranges(), AllOf(SizeIs(10), Contains("bytes=9-")));
  EXPECT_THAT(content_of(log), HasSubstr("trying again"));
}

TEST_F(FetchModel, ResumesWhatAnEarlierRunLeft) {
  hub.cut_after = 4;
  hub.files_until_refusal = 1;
  EXPECT_ERROR(fetch(), "HTTP 503");
  EXPECT_THAT(ranges(), SizeIs(5));
  hub.cut_after = SIZE_MAX;
  hub.refusals = 0;
  EXPECT_EQ(content_of(fetch()), digits);
  EXPECT_THAT(ranges(), ElementsAre("bytes=4-"));
}

TEST_F(FetchModel, AKeptPartThatIsWholeNeedsNoRequest) {
  leave_partial(digits);
  EXPECT_EQ(content_of(fetch()), digits);
  EXPECT_THAT(ranges(), IsEmpty());
}

TEST_F(FetchModel, StartsOverIfTheKeptPartIsDamaged) {
  leave_partial("xxx");
  EXPECT_EQ(content_of(fetch()), digits);
  EXPECT_THAT(ranges(), ElementsAre("bytes=3-", ""));
}

TEST_F(FetchModel, StartsOverIfTheKeptPartIsTooLong) {
  leave_partial("0123456789abc");
  EXPECT_EQ(content_of(fetch()), digits);
}

TEST_F(FetchModel, StartsOverIfTheServerIgnoresRanges) {
  leave_partial("012");
  hub.ignore_ranges = true;
  EXPECT_EQ(content_of(fetch()), digits);
  EXPECT_THAT(ranges(), ElementsAre("bytes=3-"));
}

TEST_F(FetchModel, DiscardsAFileWithAWrongHashOfEitherKind) {
  hub.corrupt_answers = 1000;
  EXPECT_ERROR(fetch(), "m-Q4_K_M.gguf: the download does not match its hash");
  use_safetensors();
  EXPECT_ERROR(fetch(), "config.json: the download does not match its hash");
  EXPECT_THAT(files_under(folder), IsEmpty());
}

TEST_F(FetchModel, StopsAFileThatIsLongerThanListed) {
  hub.extra_bytes = "more";
  EXPECT_ERROR(fetch(), "more than the 10 bytes expected");
}

TEST_F(FetchModel, OutlastsABusyHub) {
  for (const int status : {429, 503}) {
    hub.refusal_status = status;
    hub.refusals = 4;
    EXPECT_EQ(content_of(fetch("", Refresh::always)), digits);
  }
}

TEST_F(FetchModel, PutsRefusalsIntoWordsAndDoesNotRetryThem) {
  EXPECT_ERROR(fetch_model("owner/other", Refresh::always, settings), "owner/other: not found");
  hub.refusals = 1000;
  hub.refusal_status = 401;
  EXPECT_ERROR(fetch(), "set HF_TOKEN");
  settings.token = "secret";
  hub.refusal_status = 403;
  EXPECT_ERROR(fetch(), "check that your token is valid");
  hub.error_code = "GatedRepo";
  EXPECT_ERROR(fetch(), "accept its terms at " + hub.url() + "/owner/repo");
  EXPECT_THAT(hub.take_requests(), SizeIs(4));
}

TEST_F(FetchModel, TheTokenGoesToTheHubAndNoFurther) {
  MockHub storage;
  storage.files = hub.files;
  hub.redirect_to = storage.url();
  hub.page_size = 1;
  settings.token = "secret";
  leave_partial("012");
  EXPECT_EQ(content_of(fetch()), digits);
  EXPECT_THAT(hub.take_requests(), AllOf(SizeIs(4), Each(Field(&MockHub::Request::authorization, "Bearer secret"))));
  EXPECT_THAT(storage.take_requests(), ElementsAre(AllOf(Field(&MockHub::Request::authorization, ""),
                                                         Field(&MockHub::Request::range, "bytes=3-"))));
}

TEST_F(FetchModel, RefusesAMalformedTokenOrEndpoint) {
  settings.token = "two\r\nlines";
  EXPECT_ERROR(fetch(), "token holds a space");
  settings.token.clear();
  settings.endpoint.erase(0, std::string_view("http://").size());
  EXPECT_ERROR(fetch(), "HF_ENDPOINT must begin with");
}

TEST_F(FetchModel, WithoutANetworkItUsesWhatIsCachedOrSaysWhy) {
  const fs::path cached = fetch(":Q8_0");
  const ClosedPort nowhere;
  settings.endpoint = nowhere.url();
  EXPECT_EQ(fetch(), cached);
  EXPECT_ERROR(fetch(":Q4_K_M"), "has no complete copy, and cannot download from " + nowhere.url());
  EXPECT_ERROR(fetch(":Q8_0", Refresh::always), "cannot download from");
}

TEST_F(FetchModel, OfflineModeNeverAsks) {
  const fs::path cached = fetch();
  hub.take_requests();
  settings.offline = true;
  EXPECT_EQ(fetch("", Refresh::always), cached);
  EXPECT_ERROR(fetch(":Q8_0"), "HF_HUB_OFFLINE is set");
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(FetchModel, NamesAndHashesFromTheHubCannotLeaveTheCache) {
  for (const std::string& name : {std::string("../../../../m.gguf"), (home.path() / "m.gguf").string(),
                                  std::string("a/../../m.gguf"), std::string("..\\u0000/m.gguf")}) {
    list_one_gguf(name, "10", digits_sha256);
    EXPECT_ERROR(fetch(), "does not stay inside the repository");
  }
  list_one_gguf("m.gguf", "10", "../../../escaped");
  EXPECT_ERROR(fetch(), "no valid hash");
  hub.commit = "../../../escaped";
  EXPECT_ERROR(fetch(), "for a commit hash");
  EXPECT_THAT(files_under(home.path()), ElementsAre("log"));
}

TEST_F(FetchModel, NamesAMalformedListing) {
  for (const char* text : {"<html>", "{}", "[1]", R"([{"type":"file"}])", R"([{"type":"file","size":-1}])"}) {
    hub.raw_listing = text;
    EXPECT_ERROR(fetch(), "list of files");
  }
}

TEST_F(FetchModel, RefusesAtOnceWhatTheDiskCannotHold) {
  list_one_gguf("m.gguf", std::to_string(uint64_t{1} << 62), digits_sha256);
  EXPECT_ERROR(fetch(), "the download needs 4.0 EiB, but the disk of");
  EXPECT_THAT(ranges(), IsEmpty());
}

TEST_F(FetchModel, ReportsAFailedWriteAndResumesAfterIt) {
  hub.files["m-Q4_K_M.gguf"] = std::string(3 << 20, 'x');
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{2 << 20, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_ERROR(fetch(), ".incomplete: File too large");
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(fs::file_size(fetch()), 3 << 20);
  EXPECT_THAT(ranges(), ElementsAre("", "bytes=2097152-"));
  EXPECT_THAT(content_of(log), HasSubstr("\nm-Q4_K_M.gguf: 100% of 3.0 MiB"));
}

TEST_F(FetchModel, NamesACacheThatCannotBeWritten) {
  settings.cache = home.write("file", "") / "hub";
  EXPECT_ERROR(fetch(), "Not a directory");
}

TEST_F(FetchModel, WaitsForAnotherDownloaderAndUsesItsFile) {
  std::future<fs::path> waiter;
  {
    FileLock lock(settings.cache / fmt::format(".locks/models--owner--repo/{}.lock", digits_sha256));
    lock.lock();
    waiter = std::async(std::launch::async, [&] { return fetch(); });
    while (fs::is_empty(log) && waiter.wait_for(std::chrono::milliseconds(1)) == std::future_status::timeout) {
    }
    home.write(fmt::format("hub/models--owner--repo/blobs/{}", digits_sha256), digits);
  }
  EXPECT_EQ(content_of(waiter.get()), digits);
  EXPECT_THAT(content_of(log), HasSubstr("waiting for another process"));
  EXPECT_THAT(ranges(), IsEmpty());
}

}  // namespace
}  // namespace conclave::hub
