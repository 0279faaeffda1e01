#pragma once

#include "engine/formats/config.h"
#include "engine/formats/metadata.h"

namespace conclave {

Config read_gguf_config(const Metadata& keys);

}  // namespace conclave
