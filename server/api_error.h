#pragma once

#include <string>

#include "engine/core/error.h"

namespace conclave::server {

// A refusal, with what the caller needs to tell it from others.
class ApiError : public Error {
 public:
  ApiError(int http_status, const std::string& message, std::string field = {}, std::string error_code = {})
      : Error(message), status(http_status), param(std::move(field)), code(std::move(error_code)) {}

  int status;
  std::string param;  // The request's field at fault, if one is.
  std::string code;
};

// Runs `work`, and blames any Error from it on the request's field `param`.
template <class Work>
decltype(auto) blaming(std::string_view param, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw ApiError(400, error.what(), std::string(param));
  }
}

}  // namespace conclave::server
