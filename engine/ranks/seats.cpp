#include "engine/ranks/seats.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "engine/core/environment.h"
#include "engine/core/machine.h"
#include "engine/runtime/devices.h"

namespace conclave::ranks {

Seat own_seat(std::string_view host) {
  Seat seat{.cores = usable_cores(),
            .host_cpus = static_cast<int>(std::thread::hardware_concurrency()),
            .gpus = std::hash<std::string>()(variable({"CUDA_VISIBLE_DEVICES"})),
            .available_bytes = available_memory()};
  host.copy(seat.host.data(), seat.host.size() - 1);
  for (const NumaNode& node : usable_nodes()) {
    for (const int cpu : node.cpus) seat.cpus.set(cpu);
  }
  return seat;
}

EngineOptions with_share_of_host(EngineOptions options, std::span<const Seat> seats, int rank) {
  const Seat& own = seats[rank];
  int rivals = 1, earlier_rivals = 0;
  uint64_t others_bytes = 0;
  for (int other = 0; other < std::ssize(seats); ++other) {
    const Seat& seat = seats[other];
    if (other == rank || seat.host != own.host) continue;
    others_bytes += seat.weight_bytes;
    const bool is_rival = (seat.cpus & own.cpus).any();
    rivals += is_rival;
    earlier_rivals += is_rival && other < rank;
    if (other < rank && seat.gpus == own.gpus && options.device == kAutomaticDevice) options.device = "cpu";
  }
  if (options.threads <= 0) options.threads = std::max(own.cores / rivals + (earlier_rivals < own.cores % rivals), 1);
  if (!options.memory && others_bytes > 0) {
    options.memory = static_cast<double>(own.available_bytes) * own.weight_bytes / (own.weight_bytes + others_bytes);
  }
  return options;
}

void warn_of_binding(std::span<const Seat> seats, const std::function<void(const std::string&)>& notice) {
  for (const Seat& seat : seats) {
    auto used = seat.cpus;
    for (const Seat& other : seats) {
      if (other.host == seat.host) used |= other.cpus;
    }
    if (static_cast<int>(used.count()) >= seat.host_cpus) continue;
    return notice(
        fmt::format("the job is bound to {} of the {} processors of {}; for all of them, give mpirun --bind-to none",
                    used.count(), seat.host_cpus, seat.host_name()));
  }
}

}  // namespace conclave::ranks
