#include "engine/text/jinja/print.h"

#include <algorithm>
#include <cmath>

#include "engine/core/error.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/strings.h"

namespace conclave::jinja {
namespace {

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  // fmt chooses the same digits as Python, and an exponent at the same sizes.
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

// The escapes that Python and JSON share.
std::string short_escape(char32_t character, char32_t quote) {
  if (character == quote || character == '\\') return {'\\', static_cast<char>(character)};
  if (character == '\n') return "\\n";
  if (character == '\r') return "\\r";
  return character == '\t' ? "\\t" : "";
}

void append_string_repr(TextBuilder& out, const Text& text) {
  const auto holds = [&](char byte) { return text.view().find(byte) != std::string_view::npos; };
  const std::string_view quote = holds('\'') && !holds('"') ? "\"" : "'";
  out.append(quote);
  append_substituted(out, text, [&](char32_t character, size_t) {
    std::string escape = short_escape(character, quote[0]);
    if (!escape.empty() || is_printable(character)) return escape;
    const uint32_t code = character;
    if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(quote);
}

void append_repr(TextBuilder& out, const Value& value);

void append_list_repr(TextBuilder& out, const List& list, std::string_view type_name) {
  const bool is_tuple = list.type() == ListType::tuple;
  if (!list.is_indexable()) out.append(fmt::format("{}(", type_name));
  out.append(is_tuple ? "(" : "[");
  for (const Value& item : list) {
    if (&item != &list[0]) out.append(", ");
    append_repr(out, item);
  }
  out.append(!is_tuple ? "]" : list.size() == 1 ? ",)" : ")");
  if (!list.is_indexable()) out.append(")");
}

void append_repr(TextBuilder& out, const Value& value) {
  if (const auto* text = value.as<Text>()) {
    append_string_repr(out, *text);
  } else if (const auto* list = value.as<List>()) {
    append_list_repr(out, *list, value.type_name());
  } else if (const auto* dict = value.as<Dict>()) {
    std::string_view separator;
    out.append("{");
    for (const auto& [key, item] : *dict) {
      out.append(std::exchange(separator, ", "));
      append_repr(out, key);
      out.append(": ");
      append_repr(out, item);
    }
    out.append("}");
  } else if (value.is<bool>()) {
    out.append(value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(value.is<double>() ? float_repr(value.number()) : fmt::format("{}", value.integer()));
  } else if (value.is<None>() || value.is<Undefined>()) {
    out.append(value.type_name());
  } else {
    out.append(fmt::format("<{}>", value.type_name()));
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    if (const auto* text = value.as<Text>()) return write_string(*text);
    if (const auto* dict = value.as<Dict>()) return write_object(*dict);
    if (const auto* list = value.as<List>(); list && list->is_indexable()) {
      return write_items("[", "]", *list, [&](const Value& item) { write(item); });
    }
    out_.append(scalar(value));
  }

  Text finish() { return out_.finish(); }

 private:
  static std::string scalar(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truthy() ? "true" : "false";
    if (value.is<Int>()) return fmt::format("{}", value.integer());
    value.require_defined();
    if (!value.is<double>()) fail("cannot write {} as JSON", value.type_name());
    if (std::isfinite(value.number())) return float_repr(value.number());
    return std::isnan(value.number()) ? "NaN" : value.number() > 0 ? "Infinity" : "-Infinity";
  }

  void write_string(const Text& text) {
    out_.append("\"");
    append_substituted(out_, text, [&](char32_t character, size_t) -> std::string {
      std::string escape = short_escape(character, '"');
      const uint32_t code = character;
      if (!escape.empty() || (code >= ' ' && (code < 0x7F || !style_.ensure_ascii))) return escape;
      if (code == '\b') return "\\b";
      if (code == '\f') return "\\f";
      if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    });
    out_.append("\"");
  }

  void write_object(const Dict& dict) {
    std::vector<const Dict::Entry*> entries;
    entries.reserve(dict.size());
    for (const Dict::Entry& entry : dict) entries.push_back(&entry);
    if (style_.sort_keys) std::ranges::stable_sort(entries, less, &Dict::Entry::key);
    write_items("{", "}", entries, [&](const Dict::Entry* entry) {
      write_string(entry->key.is<Text>() ? entry->key.text() : Text(scalar(entry->key)));
      out_.append(style_.key_separator);
      write(entry->value);
    });
  }

  template <class Range, class WriteItem>
  void write_items(std::string_view open, std::string_view close, const Range& items, WriteItem&& write_item) {
    out_.append(open);
    ++level_;
    bool first = true;
    for (const auto& item : items) {
      if (!std::exchange(first, false)) out_.append(style_.item_separator);
      break_line();
      write_item(item);
    }
    --level_;
    if (!first) break_line();
    out_.append(close);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  TextBuilder out_;
  int level_ = 0;
};

}  // namespace

Text to_text(const Value& value) {
  if (const auto* text = value.as<Text>()) return *text;
  return value.is<Undefined>() ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  TextBuilder out;
  append_repr(out, value);
  return out.finish();
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.finish();
}

}  // namespace conclave::jinja
