#include "engine/formats/tokenizer_file.h"

#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/formats/json_file.h"
#include "engine/formats/vocabulary_parts.h"

namespace conclave {
namespace {

using nlohmann::json;

constexpr uint64_t kMaxTokens = 1 << 22;
constexpr size_t kMaxDepth = 64;

// Receives the parser's events and builds the document of them, but for the two lists.
class Builder {
 public:
  Builder(json& root, TokenizerLists& lists) : root_(root), lists_(lists) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool binary(json::binary_t&) { return false; }
  bool parse_error(size_t, const std::string&, const json::exception&) { return false; }

  bool key(std::string& name) {
    key_ = name;
    return true;
  }

  bool number_unsigned(uint64_t value) {
    if (place_ != Place::vocab) return add(value);
    lists_.piece(value) = key_;
    return true;
  }

  bool string(std::string& value) {
    if (place_ == Place::merge_pair) {
      add_half(value);
    } else if (place_ == Place::merges) {
      const auto [left, right] = split_merge(value);
      add_half(left);
      add_half(right);
    } else {
      add(value);
    }
    return true;
  }

  bool start_object(size_t) { return open(json::object(), "vocab", Place::vocab); }
  bool end_object() { return close(); }

  bool start_array(size_t) {
    if (place_ != Place::merges) return open(json::array(), "merges", Place::merges);
    place_ = Place::merge_pair;
    pair_start_ = lists_.merge_ends.size();
    return true;
  }

  bool end_array() {
    if (place_ != Place::merge_pair) return close();
    if (lists_.merge_ends.size() != pair_start_ + 2) fail("merge {} is not a pair", pair_start_ / 2);
    place_ = Place::merges;
    return true;
  }

 private:
  enum class Place { elsewhere, vocab, merges, merge_pair };

  json& new_value() {
    if (place_ == Place::vocab) fail("model.vocab gives \"{:.80}\" something other than a token id", key_);
    if (place_ != Place::elsewhere) fail("model.merges should hold strings or pairs of strings");
    if (open_.empty()) return root_;
    json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back() : parent[key_];
  }

  bool add(json value) {
    new_value() = std::move(value);
    return true;
  }

  void add_half(std::string_view half) { lists_.merge_ends.push_back((lists_.merge_text += half).size()); }

  bool open(json container, std::string_view list_name, Place list) {
    if (open_.size() == kMaxDepth) fail("values are nested more than {} deep", kMaxDepth);
    json& value = new_value() = std::move(container);
    if (open_.size() == 1) in_model_ = key_ == "model";
    if (open_.size() == 2 && in_model_ && key_ == list_name) place_ = list;
    open_.push_back(&value);
    return true;
  }

  bool close() {
    open_.pop_back();
    place_ = Place::elsewhere;
    return true;
  }

  json& root_;
  TokenizerLists& lists_;
  std::vector<json*> open_;
  std::string key_;
  bool in_model_ = false;
  Place place_ = Place::elsewhere;
  size_t pair_start_ = 0;
};

}  // namespace

std::string& TokenizerLists::piece(uint64_t id) {
  if (id >= kMaxTokens) fail("token id {} is over the limit of {}", id, kMaxTokens - 1);
  if (id >= pieces.size()) pieces.resize(id + 1);
  return pieces[id];
}

json parse_tokenizer_file(std::string_view text, TokenizerLists& lists) {
  json root;
  Builder builder(root, lists);
  if (json::sax_parse(text, &builder) && root.is_object()) return root;
  return parse_json_object(text);  // Throws, with the words that any other faulty JSON file gets.
}

}  // namespace conclave
