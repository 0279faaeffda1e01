// RoPE works on pairs of columns. Counting the columns that it leaves alone as pairs too lets one loop cover a head.

// The angle's fraction of a turn, in 32 bits. Integers keep it exact, however the device rounds and fuses floats.
uint turn_fraction(float angle) {
  const uint64_t kTurnsPerRadian = 0x28BE60DB9391054AUL;  // Times 2^64.
  const uint bits = floatBitsToUint(angle);
  const int exponent = int(bits >> 23 & 0xFF) - 150;
  const uint64_t mantissa = bits & 0x7FFFFF | 0x800000;
  const uint64_t turns = mantissa * (kTurnsPerRadian >> clamp(-exponent, 0, 63)) << clamp(exponent, 0, 63);
  return angle < 0 ? -uint(turns >> 32) : uint(turns >> 32);
}

// GLSL's own promise only 11 bits.
vec2 cos_and_sin(float angle) {
  const uint fraction = turn_fraction(angle), quadrant = (fraction + (1u << 29)) >> 30;
  const float x = float(int(fraction - (quadrant << 30))) * (6.283185307179586 / 4294967296.0), z = x * x;
  const float sine = x + x * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
  const float cosine = 1 + z * (-1.0 / 2 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320))));
  const vec2 unit = quadrant % 2 == 1 ? vec2(-sine, cosine) : vec2(cosine, sine);
  return quadrant >= 2 ? -unit : unit;
}

uvec2 columns_of_pair(RotationArgs rotation, uint pair) {
  const bool apart = rotation.halves != 0 && pair < rotation.pairs;
  return apart ? uvec2(pair, pair + rotation.pairs) : uvec2(2 * pair, 2 * pair + 1);
}

vec2 turn_pair(RotationArgs rotation, uint pair, int position, vec2 x) {
  if (pair >= rotation.pairs) return x;
  // In single precision, as the models were trained.
  precise const float angle = float(position) * rotation.table.at[pair];
  const vec2 by = cos_and_sin(angle) * rotation.table.at[rotation.pairs];
  return vec2(x.x * by.x - x.y * by.y, x.y * by.x + x.x * by.y);
}
