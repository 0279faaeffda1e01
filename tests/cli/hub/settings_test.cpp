#include "cli/hub/settings.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/support/files.h"

namespace conclave::hub {
namespace {

class HubSettings : public ::testing::Test {
 protected:
  HubSettings() {
    for (const char* name : {"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN",
                             "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"})
      unsetenv(name);
    setenv("HOME", home.path().c_str(), 1);
  }

  static Settings after_setting(const char* name, const char* value) {
    setenv(name, value, 1);
    return Settings::from_environment();
  }

  testing::TempDir home;
};

TEST_F(HubSettings, TheMoreSpecificVariableNamesTheCache) {
  EXPECT_EQ(after_setting("HF_HOME", "").cache, home.path() / ".cache/huggingface/hub");
  EXPECT_EQ(after_setting("XDG_CACHE_HOME", "~/xdg").cache, home.path() / "xdg/huggingface/hub");
  EXPECT_EQ(after_setting("HF_HOME", "~/hf").cache, home.path() / "hf/hub");
  EXPECT_EQ(after_setting("HF_HUB_CACHE", "~/models").cache, home.path() / "models");
}

TEST_F(HubSettings, TheTokenComesFromTheVariableOrElseTheFile) {
  EXPECT_EQ(Settings::from_environment().token, "");
  home.write(".cache/huggingface/token", "\xEF\xBB\xBFsaved \r\n");
  EXPECT_EQ(Settings::from_environment().token, "saved");
  EXPECT_EQ(after_setting("HF_TOKEN", " given\n").token, "given");
}

TEST_F(HubSettings, ReadsTheEndpointAndOfflineMode) {
  EXPECT_EQ(after_setting("HF_ENDPOINT", "https://mirror.example/hub/").endpoint, "https://mirror.example/hub");
  EXPECT_TRUE(after_setting("HF_HUB_OFFLINE", "True").offline);
  EXPECT_FALSE(after_setting("HF_HUB_OFFLINE", "0").offline);
}

}  // namespace
}  // namespace conclave::hub
