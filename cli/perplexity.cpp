#include <cmath>

#include "cli/commands.h"
#include "cli/perplexity_report.h"
#include "cli/progress/progress_bar.h"
#include "cli/terminal.h"
#include "cli/text_file.h"
#include "engine/core/machine.h"
#include "engine/core/thread_pool.h"
#include "engine/models/model.h"
#include "engine/runtime/logit_reader.h"
#include "engine/runtime/prediction.h"

namespace conclave::cli {
namespace {

void check_same_vocabulary(const Checkpoint& model, const Tokenizer& tokenizer, const Checkpoint& reference) {
  const std::string fault = "the model and the reference have different vocabularies";
  const int64_t size = build_model(model).vocabulary_size, reference_size = build_model(reference).vocabulary_size;
  if (size != reference_size) fail("{}: {} tokens and {}", fault, size, reference_size);
  const Tokenizer other(reference.read_vocabulary());
  // Past the shorter list there is only padding.
  const int64_t listed = std::min(tokenizer.size(), other.size());
  for (Token token = 0; token < listed; ++token) {
    if (tokenizer.bytes(token) == other.bytes(token)) continue;
    fail(R"({}: token {} is "{}" and "{}")", fault, token, tokenizer.bytes(token), other.bytes(token));
  }
}

// As llama-perplexity does, it scores only the predictions of a chunk's second half, which have context to go on.
class ChunkScorer {
 public:
  // The reference may be null.
  ChunkScorer(LogitReader& model, LogitReader* reference, int threads, PerplexityResult& result)
      : model_(model), reference_(reference), pool_(threads), result_(result) {}

  void score(std::span<const Token> chunk) {
    const LogitReader& other = reference_ ? *reference_ : model_;
    const int64_t most_tokens = std::min(model_.most_tokens(), other.most_tokens());
    const int64_t most_outputs = std::min(model_.most_outputs(), other.most_outputs());
    const int64_t first_scored = std::ssize(chunk) / 2, last = std::ssize(chunk) - 1;
    for (int64_t position = 0, end = 0; position < last; position = end) {
      const int64_t first_output = std::max(position, first_scored);
      end = std::min({last, position + most_tokens, first_output + most_outputs});
      const int64_t outputs = std::max<int64_t>(end - first_output, 0);
      const std::span tokens = chunk.subspan(position, end - position);
      const std::span logits = model_.step(tokens, position, outputs);
      add_rows(chunk.first(end + 1).last(outputs), logits,
               reference_ ? reference_->step(tokens, position, outputs) : std::span<const float>());
    }
  }

 private:
  void add_rows(std::span<const Token> next, std::span<const float> logits, std::span<const float> reference_logits) {
    const size_t first = result_.model.losses.size(), end = first + next.size(), width = model_.vocabulary_size();
    result_.model.losses.resize(end);
    if (reference_) {
      for (auto* list : {&result_.reference.losses, &result_.divergences, &result_.same_top}) list->resize(end);
    }
    pool_.run(std::ssize(next), [&](int64_t row, int) {
      const Prediction own(logits.subspan(row * width, width), next[row]);
      result_.model.losses[first + row] = own.loss;
      if (!reference_) return;
      const Prediction wanted(reference_logits.subspan(row * width, width), next[row]);
      result_.reference.losses[first + row] = wanted.loss;
      result_.divergences[first + row] = kl_divergence(wanted, own);
      result_.same_top[first + row] = wanted.best == own.best;
    });
    for (const ScoredModel* each : {&result_.model, &result_.reference}) {
      for (size_t i = first; i < each->losses.size(); ++i) {
        if (!std::isfinite(each->losses[i])) fail("{} gives logits that are not finite", each->name);
      }
    }
  }

  LogitReader& model_;
  LogitReader* reference_;
  ThreadPool pool_;
  PerplexityResult& result_;
};

std::unique_ptr<LogitReader> load_reader(const ModelSource& source, const Checkpoint& checkpoint,
                                         const EngineOptions& options, ScoredModel& scored) {
  std::unique_ptr<LogitReader> reader;
  load_with_progress(source, checkpoint, options,
                     [&](const EngineOptions& shown) { reader = std::make_unique<LogitReader>(shown, checkpoint); });
  scored = {source.name(), reader->backend()};
  return reader;
}

// The flags that trade accuracy are what is being measured, so the reference does without them.
EngineOptions reference_options(const PerplexitySettings& settings) {
  const EngineOptions& own = settings.engine;
  return {.device = settings.reference_device.empty() ? own.device : settings.reference_device,
          .threads = own.threads,
          .context = own.context,
          .step_tokens = own.step_tokens};
}

}  // namespace

void perplexity(const PerplexitySettings& settings) {
  Job job(settings.rank_timeout);
  if (!job.leads()) return job.follow(settings.model, settings.engine);
  const Checkpoint checkpoint = settings.model.open();
  const EngineOptions options = job.share(checkpoint, settings.engine);
  const int64_t context = options.context;
  const Tokenizer tokenizer(checkpoint.read_vocabulary());
  std::vector<Token> tokens = read_tokens(
      settings.file, tokenizer, settings.chunks > 0 ? std::optional<size_t>(settings.chunks * context) : std::nullopt);
  if (std::ssize(tokens) < context) {
    fail("{} has {} tokens, and one chunk needs {}; give a longer text, or a smaller -c", settings.file, tokens.size(),
         context);
  }
  std::optional<Checkpoint> reference_checkpoint;
  if (!settings.reference.path.empty()) {
    reference_checkpoint = settings.reference.open();
    check_same_vocabulary(checkpoint, tokenizer, *reference_checkpoint);
  }

  PerplexityResult result{.context = context, .chunks = std::ssize(tokens) / context};
  const std::unique_ptr<LogitReader> model = load_reader(settings.model, checkpoint, options, result.model);
  std::unique_ptr<LogitReader> reference;
  if (reference_checkpoint) {
    reference = load_reader(settings.reference, *reference_checkpoint, reference_options(settings), result.reference);
  }
  ChunkScorer scorer(*model, reference.get(), options.threads > 0 ? options.threads : usable_cores(), result);
  std::optional<ProgressBar> bar;
  if (is_terminal(stderr)) bar.emplace("chunks", result.chunks, ProgressBar::Unit::items);
  const std::vector<Token>& leading = tokenizer.vocabulary().leading_tokens;
  for (int64_t index = 0; index < result.chunks; ++index) {
    if (bar) bar->update(index);
    const std::span chunk = std::span(tokens).subspan(index * context, context);
    std::copy_n(leading.begin(), std::min(std::ssize(leading), context), chunk.begin());
    scorer.score(chunk);
  }
  if (bar) bar->update(result.chunks);
  bar.reset();
  print(settings.output == "json" ? json_report(result) : text_report(result));
}

}  // namespace conclave::cli
