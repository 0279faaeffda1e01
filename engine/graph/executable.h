#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/graph/plan.h"

namespace conclave {

// A plan with its kernels built and its memory allocated. Running a step allocates nothing.
class Executable {
 public:
  // Told the share of the nodes that are ready, from 0 to 1.
  using Progress = std::function<void(double)>;

  Executable(const Plan& plan, Backend& backend, const Sizes& capacity, const Progress& progress = {});

  void run(const Step& step);

  // One of the graph's outputs, until the next step.
  Buffer output(size_t index) const;

 private:
  struct Operand {
    void* data;
    Extent elements;
    Buffer at(const Sizes& sizes) const { return {data, elements.at(sizes)}; }
  };
  struct Instruction {
    Kernel kernel;
    std::vector<Operand> operands;  // Inputs, then outputs.
    size_t inputs;
  };

  Sizes capacity_;
  Sizes sizes_;
  std::shared_ptr<std::byte> arena_;
  std::shared_ptr<std::byte> cache_;
  std::shared_ptr<std::byte> state_;
  std::vector<Instruction> instructions_;
  std::vector<Operand> outputs_;
  std::vector<Buffer> buffers_;
};

}  // namespace conclave
