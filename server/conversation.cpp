#include "server/conversation.h"

#include <array>
#include <nlohmann/json.hpp>

namespace conclave {

using Role = Message::Role;

ChatRenderer::ChatRenderer(const Engine& engine) : engine_(engine) {
  const Message system{Role::system, "systemtext"}, user{Role::user, "usertext"}, reply{Role::assistant, "replytext"};
  takes_first_system_ = try_text({system, user}).find(system.content) != std::string::npos;
  const std::string later = try_text({user, reply, system, user});
  takes_later_system_ = later.find(system.content, later.find(reply.content)) != std::string::npos;
}

std::vector<Token> ChatRenderer::prompt(std::vector<Message> messages, const nlohmann::ordered_json* variables) const {
  std::vector<Message> fitted;
  bool last_was_recast = false;
  for (Message& message : messages) {
    const bool system = message.role == Role::system;
    const bool opening = fitted.empty() || (!takes_later_system_ && fitted.back().role == Role::system);
    const bool recast = system && !(opening ? takes_first_system_ : takes_later_system_);
    if (recast) message.role = Role::user;
    // Templates that are strict about system messages also want the roles to alternate.
    const bool joins = recast || last_was_recast || (system && opening);
    if (joins && !fitted.empty() && fitted.back().role == message.role) {
      fitted.back().content += "\n\n" + message.content;
    } else {
      fitted.push_back(std::move(message));
    }
    last_was_recast = recast;
  }
  return render(fitted, variables);
}

std::vector<Token> ChatRenderer::render(const std::vector<Message>& messages,
                                        const nlohmann::ordered_json* variables) const {
  constexpr std::array kRoleNames{"system", "user", "assistant"};
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const Message& message : messages) {
    nlohmann::ordered_json& entry = list.emplace_back();
    entry["role"] = kRoleNames[static_cast<int>(message.role)];
    entry["content"] = message.content;
    if (!message.reasoning.empty()) entry["reasoning_content"] = message.reasoning;
    if (!message.name.empty()) entry["name"] = message.name;
  }
  return engine_.chat_prompt({.messages = list, .variables = variables});
}

std::string ChatRenderer::try_text(const std::vector<Message>& messages) const {
  try {
    return engine_.tokenizer().decode(render(messages, nullptr));
  } catch (const Error&) {
    return {};
  }
}

}  // namespace conclave
