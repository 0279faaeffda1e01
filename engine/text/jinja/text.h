#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/core/marked_text.h"

namespace conclave::jinja {

enum class Origin : char { author, user };

struct TextBuffer;

// An immutable string that knows, for each byte, whether the template's author or a user wrote it.
// Copies and substrings share their bytes.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::author);

  // Valid until the next operator+ on any Text.
  std::string_view view() const;
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Origin origin(size_t at) const;
  Text between(size_t begin, size_t end) const;
  MarkedText marked() const;

  // Jinja's Markup, which the `safe` filter makes. Adding a plain string to it escapes that string for HTML.
  bool is_markup() const { return markup_; }
  Text as_markup(bool markup = true) const;

  // Takes time in proportion to `right` alone when `left` is the latest sum, as in `ns.out = ns.out + piece`.
  friend Text operator+(const Text& left, const Text& right);

 private:
  friend class TextBuilder;

  std::shared_ptr<TextBuffer> buffer_;
  size_t offset_ = 0;
  size_t size_ = 0;
  bool markup_ = false;
};

class TextBuilder {
 public:
  TextBuilder();

  void append(const Text& text) { append(text, 0, text.size()); }
  void append(const Text& text, size_t begin, size_t end);
  void append(std::string_view bytes, Origin origin = Origin::author);

  // The builder is spent after this.
  Text finish();

 private:
  std::shared_ptr<TextBuffer> buffer_;
};

}  // namespace conclave::jinja
