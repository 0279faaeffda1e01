#include "engine/text/jinja/format.h"

#include <algorithm>
#include <cmath>

#include "engine/core/error.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/strings.h"

namespace conclave::jinja {
namespace {

constexpr int max_width = 10'000;

struct Field {
  char fill = ' ';
  char align = 0;  // One of < > ^, or = for padding after the sign. By default numbers go right and text left.
  bool plus = false;
  int width = 0;
  int precision = -1;
  char type = 0;
};

// Reads the fields of a pattern and copies the text between them.
class Formatter {
 public:
  explicit Formatter(const Text& pattern) : pattern_(pattern), bytes_(pattern.view()) { spend(bytes_.size()); }

  // Copies up to the next of `marks` that is not doubled, and passes it. Returns it, or 0 at the end.
  char next_field(std::string_view marks) {
    while (true) {
      out_.append(read_until(marks));
      const char mark = take(marks);
      if (!mark || !take({&mark, 1})) return mark;
      out_.append(pattern_, at_ - 1, at_);
    }
  }

  char take(std::string_view choices) { return is_one_of(at_, choices) ? bytes_[at_++] : '\0'; }

  Text read_until(std::string_view ends) {
    const size_t begin = at_;
    at_ = std::min(bytes_.find_first_of(ends, at_), bytes_.size());
    return pattern_.between(begin, at_);
  }

  // -1 if there are no digits.
  int read_number() {
    int number = -1;
    while (const char digit = take("0123456789")) {
      number = std::max(number, 0) * 10 + (digit - '0');
      if (number > max_width) fail("a number in a format is above {}", max_width);
    }
    return number;
  }

  void read_alignment(Field& field) {
    if (is_one_of(at_ + 1, "<>^=") && bytes_[at_] != '}') field.fill = bytes_[at_++];
    field.align = take("<>^=");
  }

  void read_size_and_type(Field& field) {
    field.plus = take("+");
    if (take("0") && !field.align) {
      field.fill = '0';
      field.align = '=';
    }
    field.width = std::max(read_number(), 0);
    if (take(".")) field.precision = std::max(read_number(), 0);
    field.type = take("srdixfeg");
  }

  void write(const Value& value, const Field& field) {
    const bool numeric = value.is_number() && field.type != 's' && field.type != 'r';
    Text body = convert(value, field);
    if (numeric && field.plus && !body.view().starts_with('-')) body = Text("+") + body;
    const Int padding = std::max<Int>(0, Int{field.width} - Int{count_characters(body.view())});
    const char align = field.align ? field.align : numeric ? '>' : '<';
    const Int before = align == '<' ? 0 : align == '^' ? padding / 2 : padding;
    const size_t sign = align == '=' && body.view().find_first_of("+-") == 0 ? 1 : 0;
    // The fill is a byte of the pattern, which a user may have written.
    const Text fill({&field.fill, 1}, pattern_.origin(at_ - 1));
    out_.append(body, 0, sign);
    out_.append(repeat(fill, before));
    out_.append(body, sign, body.size());
    out_.append(repeat(fill, padding - before));
  }

  Text finish() { return out_.finish(); }

 private:
  bool is_one_of(size_t at, std::string_view choices) const {
    return at < bytes_.size() && choices.find(bytes_[at]) != std::string_view::npos;
  }

  static Text convert(const Value& value, const Field& field) {
    const int digits = field.precision < 0 ? 6 : field.precision;
    switch (field.type) {
      case 'd':
      case 'i':
        if (value.is<double>()) return Text(fmt::format("{:.0f}", std::trunc(value.number()) + 0.0));
        return to_text(value.integer());
      case 'x':
        return Text(fmt::format("{:x}", value.integer()));
      case 'f':
        return Text(fmt::format("{:.{}f}", value.number(), digits));
      case 'e':
        return Text(fmt::format("{:.{}e}", value.number(), digits));
      case 'g':
        return Text(fmt::format("{:.{}g}", value.number(), digits));
      default:
        if (!field.type && value.is_number() && field.precision >= 0) fail("a number's precision needs a type");
        const Text text = field.type == 'r' ? to_repr(value) : to_text(value);
        return field.precision < 0 ? text : text.between(0, character_offset(text.view(), field.precision));
    }
  }

  const Text& pattern_;
  std::string_view bytes_;
  size_t at_ = 0;
  TextBuilder out_;
};

const Value& by_name(const Dict& values, const Text& name) {
  const Value* value = values.find(name);
  if (!value) fail("the format has no value for '{:.100}'", name.view());
  return *value;
}

const Value& by_position(const List& values, size_t index) {
  if (index >= values.size()) fail("the format has more fields than values");
  return values[index];
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const bool is_tuple = values.is<List>() && values.as<List>()->type() == ListType::tuple;
  const Items positional(is_tuple ? values : List::tuple({values}));
  size_t used = 0;
  Formatter formatter(pattern);
  while (formatter.next_field("%")) {
    const bool is_named = formatter.take("(");
    const Value& value =
        is_named ? by_name(values.dict(), formatter.read_until(")")) : by_position(positional.list(), used++);
    if (is_named) formatter.take(")");
    Field field{.align = formatter.take("-") ? '<' : '\0'};
    formatter.read_size_and_type(field);
    if (!field.type) fail("the format '{:.100}' is not supported", pattern.view());
    if (!field.align) field.align = '>';
    formatter.write(value, field);
  }
  if (used < positional.size() && !values.is<Dict>()) fail("the format has fewer fields than values");
  return formatter.finish();
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  size_t used = 0;
  Formatter formatter(pattern);
  while (const char mark = formatter.next_field("{}")) {
    if (mark == '}') fail("the format has a single '}}'");
    const int index = formatter.read_number();
    const Text name = index < 0 ? formatter.read_until("!:}") : Text();
    Value value =
        name.empty() ? by_position(arguments.positional, index < 0 ? used++ : index) : by_name(arguments.named, name);
    if (formatter.take("!")) value = formatter.take("rs") == 'r' ? to_repr(value) : to_text(value);
    Field field;
    if (formatter.take(":")) {
      formatter.read_alignment(field);
      formatter.read_size_and_type(field);
    }
    if (!formatter.take("}")) fail("the format '{:.100}' is not supported", pattern.view());
    formatter.write(value, field);
  }
  return formatter.finish();
}

}  // namespace conclave::jinja
