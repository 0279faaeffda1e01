#include "engine/text/jinja/from_json.h"

#include <nlohmann/json.hpp>

namespace conclave::jinja {
namespace {

Value convert(const nlohmann::ordered_json& json, int& depth) {
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), Origin::user);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (!json.is_structured()) return None{};

  const Descent descent(depth, max_value_depth, "lists and dicts");
  if (json.is_array()) {
    List list;
    for (const auto& item : json) list.push(convert(item, depth));
    return list;
  }
  Dict dict;
  for (auto item = json.begin(); item != json.end(); ++item) {
    dict.set(Text(item.key(), Origin::user), convert(item.value(), depth));
  }
  return dict;
}

}  // namespace

Value from_user_json(const nlohmann::ordered_json& json) {
  int depth = 0;
  return convert(json, depth);
}

}  // namespace conclave::jinja
