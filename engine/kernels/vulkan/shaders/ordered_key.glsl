// Integers that order as floats do. NaN comes above all, so that it is chosen and shows in the result.

const uint kNoKey = 0;  // Well below the key of minus infinity.
const uint kSignBit = 0x80000000u;

#define MINUS_INFINITY uintBitsToFloat(0xFF800000u)

uint ordered_key(float value) {
  const uint bits = floatBitsToUint(value), magnitude = bits & ~kSignBit;
  return magnitude > 0x7F800000u ? ~0u : bits > kSignBit ? ~bits : magnitude | kSignBit;
}

float value_of_key(uint key) { return uintBitsToFloat(key >= kSignBit ? key & ~kSignBit : ~key); }
