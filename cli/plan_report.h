#pragma once

#include <string>

#include "engine/runtime/placement.h"

namespace conclave::cli {

// Each op with its kernel, and the declined fusions. For a device, also the launches in a step of one token.
std::string plan_report(const Plan& plan, const Backend& backend);

// Where each byte goes.
std::string memory_report(const PlacementOrder& order, const Placement& placement, const Backend& backend,
                          const std::string& device);

}  // namespace conclave::cli
