#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace conclave {

class Ranks;

struct EngineOptions {
  std::filesystem::path model;
  std::filesystem::path chat_template_file;  // If given, it replaces the model's own templates.
  std::string device = "cpu";                // Or "auto" for the GPU where it can run the model.
  int threads = 0;                           // Zero for one on each usable core.
  int64_t context = 0;                 // For each request. Zero for the model's own, or as much of it as memory holds.
  std::optional<int64_t> step_tokens;  // The most that one step computes. By default, what suits the device.
  int64_t parallel = 16;               // The most requests that run together; more wait.
  int64_t cache_tokens = 0;            // The pool that all requests share. Zero leaves it to the memory.
  std::string cache_format = "f16";    // Or "q8_0".
  std::optional<uint64_t> memory;      // The most of the host's to use, in bytes. By default, what is available.
  // Of each GPU, likewise.
  std::optional<uint64_t> gpu_memory;
  int64_t cpu_expert_layers = 0;             // The routed experts of the model's first so many layers stay off the GPU.
  std::optional<int64_t> gpu_expert_layers;  // Those of all but its last so many do too.
  std::shared_ptr<Ranks> ranks;              // If other processes hold some of the experts.
  bool speculation = true;
  bool fuse = true;
  bool early_start = false;                        // On the CPU, requests are taken before all the experts are loaded.
  bool inline_reasoning = false;                   // <think> and what it encloses stay in a reply's text.
  std::function<void(double)> progress;            // Told how far loading has come, from 0 to 1.
  std::function<void(const std::string&)> notice;  // Told why the automatic device is the CPU.
};

}  // namespace conclave
