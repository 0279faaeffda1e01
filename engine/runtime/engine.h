#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/runtime/generation.h"
#include "engine/runtime/options.h"
#include "engine/runtime/stats.h"
#include "engine/text/chat_template.h"
#include "engine/text/tokenizer.h"

namespace conclave {

struct Checkpoint;

struct EngineInfo {
  std::string architecture;
  std::string format;  // Of most of the weights.
  std::string backend;
  std::string device;  // As use_device() names it.
  bool on_gpu = false;
  std::string expert_places;  // Such as "40% on CUDA0, 60% on the CPU". Empty if the device has them all.
  int64_t parameters = 0;
  uint64_t weight_bytes = 0;
  uint64_t weight_bytes_elsewhere = 0;  // Of those, the experts in other places than the device.
  std::optional<DiskFit> disk;          // If some of them stay there.
  int64_t vocabulary_size = 0;
  int64_t routed_layers = 0;
  int64_t active_experts = 0;  // For each token, in each of those.
  int64_t trained_context = 0;
  int64_t context = 0;
  int64_t cache_tokens = 0;
  std::string cache_format;
  uint64_t cache_bytes = 0;   // When full; in host memory, pages cost nothing until they are used.
  int64_t window_tokens = 0;  // The pool of the sliding-window layers, if they have their own.
  uint64_t window_bytes = 0;
  int64_t snapshots = 0;         // The most that are kept; zero for a model that needs none.
  uint64_t state_bytes = 0;      // Recurrent state, its snapshots included.
  uint64_t work_bytes = 0;       // For the values of a step.
  uint64_t available_bytes = 0;  // What the plan had to fit in.
  int64_t parallel = 0;
  bool speculation = false;
  int64_t step_tokens = 0;
  int threads = 0;
  bool synthetic = false;                         // The weights are random.
  std::optional<double> device_bytes_per_second;  // The most that its memory gives, if the device can tell.
};

// A loaded model, and the thread that runs every request on it in shared steps. Any thread may call it.
class Engine {
 public:
  explicit Engine(const EngineOptions& options);
  // Loads `checkpoint` in place of `options.model`.
  Engine(const EngineOptions& options, const Checkpoint& checkpoint);
  // Requests that are still running end with an error.
  ~Engine();

  const EngineInfo& info() const;
  const Tokenizer& tokenizer() const;
  const ReplySyntax& reply_syntax() const;

  // The conversation in the model's own template. Only the template yields control tokens.
  MarkedText chat_text(const ChatInput& chat) const;
  std::vector<Token> chat_prompt(const ChatInput& chat) const;

  // For Request::constraint; null if the rules leave the reply free. It compiles on the calling thread, and throws an
  // Error that names what cannot be enforced, such as a keyword of a strict schema.
  std::shared_ptr<const Constraint> constrain(const ReplyRules& rules) const;

  // Throws an Error (ContextExceeded, for one) if the request is invalid.
  Generation submit(Request request);
  // The same for requests that arrive as one: none starts unless all are valid. What their prompts have in common is
  // computed once.
  std::vector<Generation> submit_together(std::vector<Request> requests);

  // Never waits for a step.
  EngineStats stats() const;

  // For an idle engine: the kernels' times since the last call, less those of untimed prefixes. The first call starts
  // the clocks, which slow every later step. Empty on the reference device.
  std::vector<KernelTime> take_profile();

 private:
  void check(const Request& request) const;

  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace conclave
