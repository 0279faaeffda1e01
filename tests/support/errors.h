#pragma once

#include <gmock/gmock.h>

#include "engine/core/error.h"

// Expects `statement` to throw a conclave::Error whose message holds `text`.
#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<::conclave::Error>(::testing::HasSubstr(text)))
