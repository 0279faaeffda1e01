#include "cli/hub/digest.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <array>

#include "engine/core/error.h"

namespace conclave::hub {

Digest::Digest(const EVP_MD* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_ || !EVP_DigestInit_ex(context_.get(), algorithm, nullptr)) fail("OpenSSL cannot compute the hash");
}

Digest Digest::sha256() { return Digest(EVP_sha256()); }

Digest Digest::git_sha1(uint64_t file_size) {
  Digest digest(EVP_sha1());
  digest.add(fmt::format("blob {}{}", file_size, '\0'));
  return digest;
}

void Digest::add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), hash.data(), &size);
  return fmt::format("{:02x}", fmt::join(hash.begin(), hash.begin() + size, ""));
}

}  // namespace conclave::hub
