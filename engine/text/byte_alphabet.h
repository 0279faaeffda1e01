#pragma once

#include <string>
#include <string_view>

// GPT-2's alphabet gives each byte a printable character: a space is Ġ.
namespace conclave {

std::string to_byte_alphabet(std::string_view bytes);

// Appends the bytes that `piece` spells, or the piece itself if it has a character from outside the alphabet.
void append_from_byte_alphabet(std::string_view piece, std::string& bytes);

}  // namespace conclave
