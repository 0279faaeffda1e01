#pragma once

namespace conclave::cli {

// The bytes a second that this many threads read from main memory, at best of some rounds. It takes about a second.
double measure_memory_bandwidth(int threads);

}  // namespace conclave::cli
