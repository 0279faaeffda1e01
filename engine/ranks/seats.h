#pragma once

// How ranks that have one host divide it.

#include <array>
#include <bitset>
#include <span>
#include <string_view>

#include "engine/runtime/options.h"

namespace conclave::ranks {

// What a rank tells the others before it loads a model. It travels as bytes.
struct Seat {
  std::array<char, 256> host{};
  std::bitset<1024> cpus;  // That it may run on.
  int cores = 1;           // Of those.
  int host_cpus = 1;
  uint64_t gpus = 0;  // Equal for ranks that are shown the same ones.
  uint64_t available_bytes = 0;
  uint64_t weight_bytes = 0;  // That it will hold.
  uint64_t model = 0;         // Equal for ranks that have opened the same one.

  std::string_view host_name() const { return host.data(); }
};

// All but what depends on the model.
Seat own_seat(std::string_view host);

// Fills in what the options leave open. Ranks divide the cores that they have in common evenly, and the memory by their
// weights. Of those that see the same GPUs, the first alone takes any.
EngineOptions with_share_of_host(EngineOptions options, std::span<const Seat> seats, int rank);

// Launchers bind a rank to one core or socket unless they are told not to. This tells of the first host with idle ones.
void warn_of_binding(std::span<const Seat> seats, const std::function<void(const std::string&)>& notice);

}  // namespace conclave::ranks
