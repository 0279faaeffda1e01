#pragma once

// Sharing the host's memory between the cache and routed experts, where it cannot hold them all.

#include <functional>

#include "engine/runtime/fit.h"

namespace conclave {

// For a plan of the CPU's whose experts may take `bytes`. Throws, with the numbers, if that is too little.
DiskFit fit_experts(const Graph& graph, uint64_t bytes);

// Fits the plan, as if it were all in memory, to so many bytes.
using WholeFit = std::function<Fit(const Demand&, uint64_t available_bytes)>;

// Leaves routed experts on disk, if the backend can and they would not leave room for a fair context.
Fit fit_to_host(const Graph& graph, const Backend& backend, const Demand& demand, uint64_t available_bytes,
                const WholeFit& fit_whole);

// Comes before the backend builds anything. Gives the function that tells what the disk has cost so far, or none if
// there is no fit.
std::function<DiskUse()> keep_on_disk(Backend& backend, const std::optional<DiskFit>& fit);

}  // namespace conclave
