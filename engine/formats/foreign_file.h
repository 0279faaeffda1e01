#pragma once

#include <string_view>

namespace conclave {

// Says what a file that is not the expected kind seems to be, for an error message: "it is empty".
std::string_view describe_foreign_file(std::string_view bytes);

}  // namespace conclave
