#pragma once

#include "engine/text/jinja/value.h"

namespace conclave::jinja {

// `object.name` tries methods before keys and `object[key]` keys before methods, as Jinja does. So `schema.items()`
// and `schema['items']` both work on a dict that has a key named "items". What is absent is Undefined.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);

// `object[start:stop:step]`, with none for a bound that is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace conclave::jinja
