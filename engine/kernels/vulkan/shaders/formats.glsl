// What the codes and scales of each weight format mean. weights.glsl includes this.

// A table that invocations index differently is slow anywhere but in shared memory.
shared uint iq4_levels[16];

// Every invocation must call this before decode().
void prepare_formats() {
  if (kCodes != kLevelCodes) return;
  const int levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  if (gl_LocalInvocationIndex < 16) iq4_levels[gl_LocalInvocationIndex] = levels[gl_LocalInvocationIndex] & 0xFF;
  barrier();
}

// A plane of `width` bits has as many words. The bytes of result word j are in word j % width, from the low bits up.
uvec4 spread(uvec4 plane, uint width, uint first_word) {
  const uvec4 words = width == 1 ? plane.xxxx : width == 2 ? plane.xyxy : plane;
  return words >> (uvec4(0, 1, 2, 3) + first_word) / width * width & 0x01010101u * ((1u << width) - 1);
}

uvec4 look_up_levels(uvec4 codes) {
  uvec4 levels = uvec4(0);
  [[unroll]] for (int word = 0; word < 4; ++word) {
    [[unroll]] for (int shift = 0; shift < 32; shift += 8) {
      levels[word] |= iq4_levels[bitfieldExtract(codes[word], shift, 4)] << shift;
    }
  }
  return levels;
}

// Twice each value, plus the zero. The magnitudes 0, 1, 2, 3, 4, 6, 8 and 12 are worked out in all nibbles at once.
void decode_e2m1(uvec4 codes, out uvec4 front, out uvec4 back) {
  const uvec4 large = codes & 0x44444444u, signs = codes & 0x88888888u;
  const uvec4 steps = codes & (large - (large >> 2));
  const uvec4 magnitudes = (codes & 0x77777777u) + steps + (steps & steps << 1 & 0x22222222u);
  const uvec4 minus = magnitudes & (signs | (signs - (signs >> 3))), plus = magnitudes ^ minus;
  front = kZero * 0x01010101u + (plus & 0x0F0F0F0Fu) - (minus & 0x0F0F0F0Fu);
  back = kZero * 0x01010101u + (plus >> 4 & 0x0F0F0F0Fu) - (minus >> 4 & 0x0F0F0F0Fu);
}

// A half with a code's sign, exponent and fraction has a 256th of its value.
uvec4 decode_e4m3(uint codes, float scale) {
  const uvec2 pairs = uvec2(codes << 8, codes) & 0xFF00FF00u, sizes = pairs & 0x7F007F00u;
  const uvec2 nan = (sizes + 0x01000100u & 0x80008000u) >> 1;
  const uvec2 halves = pairs & 0x80008000u | sizes >> 1 | nan;
  return floatBitsToUint(vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y)).xzyw * 256 * scale);
}

uvec4 widen(uvec2 pairs) {
  if (kCodes == kBF16Codes) return uvec4(pairs << 16, pairs & 0xFFFF0000u).xzyw;
  return floatBitsToUint(vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)));
}

void decode_scales(Stored stored, inout Unit unit) {
  const vec2 own = unpackHalf2x16(stored.scales), block = unpackHalf2x16(stored.block_scales);
  const uvec2 bytes = uvec2(stored.scales, stored.scales >> 8) & 0xFFu;
  const vec2 signed_bytes = vec2(bitfieldExtract(int(stored.scales), 0, 8), bitfieldExtract(int(stored.scales), 8, 8));
  if (kScales == kHalfScale || kScales == kHalfScaleAndOffset) unit.scale = own.xx;
  if (kScales == kHalfScaleAndOffset) unit.offset = own.yy;
  if (kScales == kExponentScale) {
    unit.scale = vec2(uintBitsToFloat(bytes.x < 2 ? 0x200000u << bytes.x : (bytes.x - 1) << 23));
  }
  if (kScales == kSignedFactor) unit.scale = block.x * signed_bytes.xx;
  if (kScales == kSignedFactors) unit.scale = block.x * signed_bytes;
  if (kScales == kFactorAndMinimum) {
    unit.scale = block.x * vec2(bytes.xx);
    unit.offset = -block.y * vec2(bytes.yy);
  }
  if (kScales == kFactorsAndMinimums) {
    unit.scale = block.x * vec2(bytes & 15u);
    unit.offset = -block.y * vec2(bytes >> 4);
  }
  if (kZero != 0) unit.offset = -float(kZero) * unit.scale;
}

Unit decode(Stored stored) {
  if (kHasCodebook) return decode_entries(stored);
  Unit unit = Unit(stored.low, stored.more, vec2(1), vec2(0));
  if (kCodes == kE4M3Codes) {
    unit.front = decode_e4m3(stored.low.x, uintBitsToFloat(stored.block_scales));
    unit.back = decode_e4m3(stored.low.y, uintBitsToFloat(stored.block_scales));
  } else if (kCodes == kF16Codes || kCodes == kBF16Codes) {
    unit.front = widen(stored.low.xy);
    unit.back = widen(stored.low.zw);
  } else if (kCodes == kE2M1Codes) {
    decode_e2m1(stored.low, unit.front, unit.back);
  } else if (kCodes == kLevelCodes) {
    unit.front = look_up_levels(stored.low);
    unit.back = look_up_levels(stored.low >> 4);
  } else if (kLowWords < 8) {
    unit.front = spread(stored.low, kLowWords, 0);
    unit.back = spread(stored.low, kLowWords, 4);
    if (kHighWords != 0) {
      unit.front |= spread(stored.more, max(kHighWords, 1), 0) << kLowWords;
      unit.back |= spread(stored.more, max(kHighWords, 1), 4) << kLowWords;
    }
  }
  if (!kFloats) decode_scales(stored, unit);
  return unit;
}

// Four weights of a unit. `quad` should be a constant.
vec4 four_weights(Unit unit, uint quad) {
  if (kFloats) return uintBitsToFloat(quad == 0 ? unit.front : unit.back);
  const int word = int(quad < 4 ? unit.front[quad % 4] : unit.back[quad % 4]);
  return vec4(ivec4(word) << ivec4(24, 16, 8, 0) >> 24) * unit.scale[quad / 4] + unit.offset[quad / 4];
}
