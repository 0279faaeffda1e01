#include "cli/commands.h"
#include "cli/line_reader.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "engine/text/utf8.h"
#include "server/conversation.h"

namespace conclave::cli {
namespace {

using Role = Message::Role;

void notify(std::string_view text) { print(fmt::format("[{}]\n", printable_line(text)), stderr); }

std::string describe_timings(const Finish& finish) {
  const auto rate = [](int64_t tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; };
  return fmt::format("prompt: {} tokens, {} cached, {:.1f} t/s; reply: {} tokens, {} from drafts, {:.1f} t/s",
                     finish.prompt_tokens, finish.cached_tokens,
                     rate(finish.prompt_tokens - finish.cached_tokens, finish.prompt_seconds), finish.completion_tokens,
                     finish.accepted_drafts, rate(finish.completion_tokens - 1, finish.decode_seconds));
}

// Shows a reply as it comes. Reasoning is dimmed, and stays out of a standard output that is redirected.
class ReplyView {
 public:
  void show(const Event& event) {
    if (const std::string reasoning = printable(event.reasoning); !reasoning.empty()) {
      print(is_terminal(aside_) ? "\x1b[2m" + reasoning + "\x1b[0m" : reasoning, aside_);
      reasoning_ = true;
    }
    if (const std::string text = printable(event.text); !text.empty()) {
      end_reasoning();
      print(text);
    }
  }

  void end() {
    end_reasoning();
    print("\n");
  }

 private:
  void end_reasoning() {
    if (std::exchange(reasoning_, false)) print("\n\n", aside_);
  }

  std::FILE* aside_ = is_terminal(stdout) ? stdout : stderr;
  bool reasoning_ = false;
};

class Chat {
 public:
  Chat(Engine& engine, const ChatSettings& settings) : engine_(engine), renderer_(engine), settings_(settings) {
    renderer_.prompt({{Role::user, "Hello"}});  // Without a template, fail before anything is typed.
    clear();
  }

  void clear() {
    messages_.clear();
    if (!settings_.system_prompt.empty()) messages_.push_back({Role::system, to_valid_utf8(settings_.system_prompt)});
  }

  // If it throws an Error, the conversation is as it was.
  void say(std::string_view text) {
    std::vector<Message> messages = messages_;
    messages.push_back({Role::user, to_valid_utf8(text)});
    Request request = settings_.defaults;
    request.parse_reply = true;
    request.prompt = renderer_.prompt(messages);
    messages.push_back(receive(std::move(request)));
    messages_ = std::move(messages);
  }

 private:
  Message receive(Request request) {
    SignalCatcher interrupt({SIGINT});
    Generation generation = engine_.submit(std::move(request));
    Message reply{Role::assistant};
    ReplyView view;
    std::optional<Finish> finish;
    while (!finish && !interrupt.caught()) {
      const std::optional<Event> event = generation.next(std::chrono::milliseconds(50));
      if (!event) continue;
      view.show(*event);
      reply.content += event->text;
      reply.reasoning += event->reasoning;
      finish = event->finish;
    }
    view.end();
    if (!finish) {
      notify("stopped");
    } else if (finish->reason == Finish::Reason::error) {
      throw Error(finish->error);
    } else if (finish->prompt_tokens + finish->completion_tokens >= engine_.info().context) {
      notify(fmt::format("the context of {} tokens is full; /clear starts a new conversation", engine_.info().context));
    }
    if (finish && settings_.show_timings) notify(describe_timings(*finish));
    return reply;
  }

  Engine& engine_;
  ChatRenderer renderer_;
  const ChatSettings& settings_;
  std::vector<Message> messages_;
};

// Says why, if the message gets no reply.
bool take_turn(Chat& chat, std::string_view text) {
  try {
    chat.say(text);
    return true;
  } catch (const ContextExceeded& error) {
    notify(fmt::format("the context is full: {}; send less, or /clear to start a new conversation", error.what()));
  } catch (const Error& error) {
    if (std::ferror(stdout)) throw;
    notify(error.what());
  }
  return false;
}

}  // namespace

void chat(const ChatSettings& settings) {
  Job job(settings.rank_timeout);
  if (!job.leads()) return job.follow(settings.model, settings.engine);
  const std::unique_ptr<Engine> engine = job.load_engine(settings.model, settings.engine);
  Chat conversation(*engine, settings);
  LineReader input;
  if (input.interactive() && !settings.single_turn) {
    notify(summarize(engine->info()));
    notify("Ctrl-C stops a reply, /clear forgets the conversation, Ctrl-D or /exit leaves");
  }
  int unanswered = 0;
  std::optional<std::string> line = settings.first_message;
  for (; line && *line != "/exit"; line = input.read()) {
    if (*line == "/clear") {
      conversation.clear();
    } else if (line->find_first_not_of(" \t") != std::string::npos) {
      unanswered += !take_turn(conversation, *line);
      if (settings.single_turn) break;
    }
  }
  // A person has seen each notice, but a script looks only at the exit status.
  if (unanswered && (settings.single_turn || !input.interactive())) fail("{} of the messages got no reply", unanswered);
}

}  // namespace conclave::cli
