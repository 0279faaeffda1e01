#include "engine/graph/backend.h"

#include <algorithm>
#include <cstring>

#include "engine/core/error.h"

namespace conclave {

void Queue::copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states) {
  for (const Buffer& state : states) {
    const auto slot = [&](int32_t index) { return state.floats() + index * state.elements; };
    for (const StateCopy& copy : copies) {
      if (copy.from != copy.to) std::copy_n(slot(copy.from), state.elements, slot(copy.to));
    }
  }
}

void Queue::download(std::span<const Transfer> transfers) {
  for (const auto& [value, host] : transfers) std::memcpy(host, value.data, value.elements * sizeof(float));
}

void Queue::upload(std::span<const Transfer> transfers) {
  for (const auto& [value, host] : transfers) std::memcpy(value.data, host, value.elements * sizeof(float));
}

void Backend::load_expert(const Experts&, int, int) { fail("{} cannot replace an expert", name()); }

}  // namespace conclave
