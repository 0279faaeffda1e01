#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "engine/graph/ops.h"
#include "engine/graph/shape.h"
#include "engine/graph/step.h"

namespace conclave {

// A value, sized for the present step.
struct Buffer {
  void* data = nullptr;
  int64_t elements = 0;

  float* floats() const { return static_cast<float*>(data); }
  int32_t* ids() const { return static_cast<int32_t*>(data); }
};

struct Call {
  const Step& step;
  std::span<const Buffer> in;
  std::span<const Buffer> out;
};

// Runs one node. It allocates nothing, and outputs never overlap inputs.
using Kernel = std::function<void(const Call&)>;

struct Choice {
  static Choice accept(std::string kernel) { return {true, std::move(kernel)}; }
  static Choice decline(std::string reason) { return {false, std::move(reason)}; }

  bool accepted;
  std::string text;  // The kernel's name, or the reason.
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;

  // Reads no weights. Only Route and the fused ops may be declined.
  virtual Choice select(const Op& op) const = 0;

  // Takes in the op's weights, and prepares for steps of up to `capacity`. The kernel must not outlive the backend.
  virtual Kernel build(const Op& op, const Sizes& capacity) = 0;

  // The layout inside a page of the cache, like that of a sequence's state, is the backend's own.
  virtual size_t cache_bytes_per_token(const Heads& heads) const = 0;

  // Zeroed memory for values.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
};

}  // namespace conclave
