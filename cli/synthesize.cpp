#include <cerrno>
#include <cstring>

#include "cli/commands.h"
#include "cli/progress/progress_bar.h"
#include "cli/terminal.h"
#include "engine/formats/gguf_writer.h"
#include "engine/models/model.h"
#include "engine/text/byte_alphabet.h"

namespace conclave::cli {
namespace {

// A byte-level BPE of ASCII and ever longer runs of letters. It has no other bytes, since random replies would then be
// faulty UTF-8, which some servers hold back or fail on.
void add_tokenizer(Metadata& metadata, int64_t size) {
  constexpr int64_t kNormal = 1, kControl = 3;
  std::vector<std::string> tokens{to_byte_alphabet("\n")}, merges;
  for (char byte = ' '; byte <= '~'; ++byte) tokens.push_back(to_byte_alphabet({&byte, 1}));
  if (size < std::ssize(tokens) + 2) fail("a vocabulary of {} tokens is too small to spell ASCII", size);
  for (size_t stem = 0; std::ssize(tokens) + 1 < size; ++stem) {
    if (tokens[stem][0] < 'a' || tokens[stem][0] > 'z') continue;
    for (char letter = 'a'; letter <= 'z' && std::ssize(tokens) + 1 < size; ++letter) {
      merges.push_back(tokens[stem] + ' ' + letter);
      tokens.push_back(tokens[stem] + letter);
    }
  }
  std::vector<int64_t> types(tokens.size(), kNormal);
  tokens.emplace_back("<|endoftext|>");
  types.push_back(kControl);
  const auto set = [&](const std::string& name, Metadata::Value value) {
    metadata.set("tokenizer.ggml." + name, std::move(value));
  };
  set("model", std::string("gpt2"));
  set("pre", std::string("gpt-2"));
  set("tokens", std::move(tokens));
  set("token_type", std::move(types));
  set("merges", std::move(merges));
  set("bos_token_id", size - 1);
  set("eos_token_id", size - 1);
  set("add_bos_token", false);
}

// The number by which llama.cpp labels a model. Any other is Q4_K_M.
int64_t file_type(std::string_view main_format) {
  static const std::map<std::string_view, int64_t> kTypes = {{"IQ2_XXS", 19}, {"IQ2_XS", 20}, {"IQ3_XXS", 23},
                                                             {"IQ1_S", 24},   {"IQ3_S", 26},  {"IQ2_S", 28},
                                                             {"IQ1_M", 31},   {"MXFP4", 38}};
  const auto found = kTypes.find(main_format);
  return found == kTypes.end() ? 15 : found->second;
}

}  // namespace

void synthesize(const SynthesizeSettings& settings) {
  Checkpoint checkpoint = settings.model.open();
  add_tokenizer(checkpoint.metadata, build_model(checkpoint).vocabulary_size);
  checkpoint.metadata.set("general.name", settings.model.synthetic + " with random weights");
  checkpoint.metadata.set("general.file_type", file_type(checkpoint.main_format().name));

  const std::string& path = settings.output;
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("cannot write {}: {}", path, std::strerror(errno));
  };
  const auto close = [](std::FILE* stream) { std::fclose(stream); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "wbx"), close);
  check(file != nullptr);
  try {
    const uint64_t free = std::filesystem::space(path).available;
    if (free < checkpoint.bytes()) {
      fail("{} needs {}, and its disk has {} free", path, format_bytes(checkpoint.bytes()), format_bytes(free));
    }
    std::optional<ProgressBar> bar;
    if (is_terminal(stderr)) bar.emplace("writing " + path, checkpoint.bytes());
    uint64_t written = 0;
    write_gguf(checkpoint.metadata, checkpoint.tensors, [&](std::string_view bytes) {
      check(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
      if (bar) bar->update(written += bytes.size());
    });
    check(std::fflush(file.get()) == 0);
  } catch (const Error&) {
    std::filesystem::remove(path);
    throw;
  }
}

}  // namespace conclave::cli
