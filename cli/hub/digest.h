#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

namespace conclave::hub {

// A running hash, of either kind by which the hub names files.
class Digest {
 public:
  static Digest sha256();
  static Digest git_sha1(uint64_t file_size);

  void add(std::string_view bytes);

  // In hexadecimal. Nothing can be added afterwards.
  std::string finish();

 private:
  explicit Digest(const EVP_MD* algorithm);

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

}  // namespace conclave::hub
