#include "engine/text/jinja/text.h"

#include <algorithm>

#include "engine/text/jinja/budget.h"

namespace conclave::jinja {

struct TextBuffer {
  std::string bytes;
  std::string origins;  // An Origin for each byte.
  // Only sums grow in place: a template's constants are shared between threads.
  bool is_sum = false;
  Allocation allocation;

  TextBuffer() { allocation.grow(sizeof(TextBuffer)); }

  void pay_for(size_t more) {
    check_text_size(bytes.size() + more);
    spend_bytes(more);
    allocation.grow(2 * more);
  }

  void append(const TextBuffer& source, size_t offset, size_t size) {
    pay_for(size);
    bytes.append(source.bytes, offset, size);
    origins.append(source.origins, offset, size);
  }
};

Text::Text(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  TextBuilder builder;
  builder.append(bytes, origin);
  *this = builder.finish();
}

std::string_view Text::view() const { return empty() ? "" : std::string_view(buffer_->bytes.data() + offset_, size_); }

Origin Text::origin(size_t at) const { return static_cast<Origin>(buffer_->origins[offset_ + at]); }

Text Text::between(size_t begin, size_t end) const {
  Text part = *this;
  part.offset_ += begin;
  part.size_ = end - begin;
  return part;
}

MarkedText Text::marked() const {
  MarkedText result{.text = std::string(view())};
  if (empty()) return result;
  const std::string_view origins = std::string_view(buffer_->origins).substr(offset_, size_);
  size_t begin = 0;
  while ((begin = origins.find(static_cast<char>(Origin::user), begin)) != std::string_view::npos) {
    const size_t end = std::min(origins.find(static_cast<char>(Origin::author), begin), size_);
    result.literal.push_back({begin, end});
    begin = end;
  }
  return result;
}

Text Text::as_markup(bool markup) const {
  Text copy = *this;
  copy.markup_ = markup;
  return copy;
}

Text operator+(const Text& left, const Text& right) {
  if (left.empty() || right.empty()) return (left.empty() ? right : left).as_markup(false);
  Text sum = left.as_markup(false);
  if (!left.buffer_->is_sum || left.offset_ + left.size_ != left.buffer_->bytes.size()) {
    TextBuilder copy;
    copy.append(left);
    sum = copy.finish();
    sum.buffer_->is_sum = true;
  }
  // Others that share the buffer end before the new bytes, so they see no change.
  sum.buffer_->append(*right.buffer_, right.offset_, right.size_);
  sum.size_ += right.size_;
  return sum;
}

TextBuilder::TextBuilder() : buffer_(std::make_shared<TextBuffer>()) {}

void TextBuilder::append(const Text& text, size_t begin, size_t end) {
  if (begin < end) buffer_->append(*text.buffer_, text.offset_ + begin, end - begin);
}

void TextBuilder::append(std::string_view bytes, Origin origin) {
  buffer_->pay_for(bytes.size());
  buffer_->bytes.append(bytes);
  buffer_->origins.append(bytes.size(), static_cast<char>(origin));
}

Text TextBuilder::finish() {
  Text text;
  text.size_ = buffer_->bytes.size();
  text.buffer_ = std::move(buffer_);
  return text;
}

}  // namespace conclave::jinja
