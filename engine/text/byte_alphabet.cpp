#include "engine/text/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "engine/text/utf8.h"

namespace conclave {
namespace {

// Printable Latin-1 stands for itself; the other bytes take the codes from U+0100 on.
constexpr auto kCodes = [] {
  std::array<uint16_t, 256> codes{};
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = printable ? byte : spare++;
  }
  return codes;
}();

constexpr auto kBytes = [] {
  std::array<int16_t, 512> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCodes[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string piece;
  for (const char byte : bytes) {
    const int code = kCodes[static_cast<uint8_t>(byte)];
    if (code >= 0x80) piece += static_cast<char>(0xC0 | code >> 6);
    piece += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
  }
  return piece;
}

void append_from_byte_alphabet(std::string_view piece, std::string& bytes) {
  const size_t start = bytes.size();
  for (std::string_view rest = piece; !rest.empty();) {
    const Utf8Char next = first_char(rest);
    if (next.code >= kBytes.size() || kBytes[next.code] < 0) {
      bytes.replace(start, std::string::npos, piece);
      return;
    }
    bytes += static_cast<char>(kBytes[next.code]);
    rest.remove_prefix(next.size);
  }
}

}  // namespace conclave
