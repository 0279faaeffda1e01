#include "engine/text/jinja/budget.h"

#include "engine/core/error.h"

namespace conclave::jinja {
namespace {

struct Usage {
  bool counting = false;
  Limits limits;
  size_t steps = 0;
  size_t memory = 0;
};

// Per thread, so that every string and list operation can count without being handed a context.
thread_local Usage usage;

}  // namespace

Budget::Budget(const Limits& limits) { usage = {.counting = true, .limits = limits}; }

Budget::~Budget() { usage = {}; }

void spend(size_t steps) {
  if (!usage.counting) return;
  if (steps > usage.limits.steps - usage.steps) fail("rendering takes more than {} steps", usage.limits.steps);
  usage.steps += steps;
}

void check_text_size(size_t bytes) {
  if (usage.counting && bytes > usage.limits.text_bytes) fail("text grows past {} bytes", usage.limits.text_bytes);
}

Allocation::~Allocation() {
  if (usage.counting) usage.memory -= bytes_;
}

void Allocation::grow(size_t bytes) {
  if (!usage.counting) return;
  if (bytes > usage.limits.memory_bytes - usage.memory) {
    fail("rendering needs more than {} bytes of memory", usage.limits.memory_bytes);
  }
  usage.memory += bytes;
  bytes_ += bytes;
}

Descent::Descent(int& depth, int limit, std::string_view what) : depth_(depth) {
  if (depth >= limit) fail("{} nest more than {} deep", what, limit);
  ++depth_;
}

}  // namespace conclave::jinja
