// Where things are in one layer's cache, and how its numbers are kept. Include this after the arguments, which must
// have the `pages`, and the `size`, `latent`, `key_heads` and `windowed` of Heads.

#include "cache_layout.h"

layout(constant_id = 1) const bool kCoded = false;
layout(constant_id = 2) const uint kMostSize = 64;  // A multiple of 64, so that few pipelines serve all sizes.

const uint kMostChunks = kMostSize / kChunkColumns;

uint head_chunks() { return divide_up(args.size, kChunkColumns); }
uint value_size() { return args.latent == 0 ? args.size : args.latent; }
uint slabs_of_head() { return args.latent == 0 ? 2 : 1; }

uint table_start(Row row) { return args.windowed != 0 ? row.first_window_page : row.first_page; }

// A place is the first word of a slab, plus a token within it.
uint key_place(uint table, uint position, uint key_head) {
  const uint page = args.pages.at[table + position / kSlabTokens];
  const uint slab = (page * args.key_heads + key_head) * slabs_of_head();
  return slab * words_in_slab(args.size, kCoded) + position % kSlabTokens;
}

uint value_place(uint of_key) { return of_key + (slabs_of_head() - 1) * words_in_slab(args.size, kCoded); }

// Counted in chunks.
uint chunk_index(uint place, uint chunk) {
  const uint token = place % kSlabTokens;
  return (place - token) / (kCoded ? 2 : 4) + chunk * kSlabTokens + token;
}

// Counted in words.
uint scales_index(uint place, uint block_pair) { return place + (2 * head_chunks() + block_pair) * kSlabTokens; }

// packHalf2x16 may round either way, so it is given numbers that need no rounding. They saturate, and NaN stays.
uvec2 nearest_halves(vec4 x) {
  const uvec4 bits = floatBitsToUint(clamp(x, -65504, 65504));
  const vec4 rounded = mix(uintBitsToFloat((bits + 0xFFFu + (bits >> 13 & 1u)) & ~0x1FFFu), x, isnan(x));
  return uvec2(packHalf2x16(rounded.xy), packHalf2x16(rounded.zw));
}

// Scales are often subnormal as halves, and a device may flush those.
uint pack_scale(float scale) {
  return scale < 1.0 / (1 << 14) ? uint(roundEven(scale * (1 << 24))) : nearest_halves(vec4(scale, 0, 0, 0)).x;
}
float unpack_scale(uint bits) { return bits < 0x400 ? float(bits) * (1.0 / (1 << 24)) : unpackHalf2x16(bits).x; }

// Four pairs of halves, or two words of codes and their scale.
uvec4 load_chunk(uint place, uint chunk) {
  if (!kCoded) return Words4In(args.cache).at[chunk_index(place, chunk)];
  const uint block = chunk / kBlockChunks, scales = args.cache.at[scales_index(place, block / 2)];
  return uvec4(Words2In(args.cache).at[chunk_index(place, chunk)], scales >> block % 2 * 16 & 0xFFFF, 0);
}

vec4 unpack_codes(uint codes) { return vec4(ivec4(codes) << ivec4(24, 16, 8, 0) >> 24); }
vec4 unpack_halves(uvec2 halves) { return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y)); }

mat2x4 widen(uvec4 chunk) {
  if (kCoded) return mat2x4(unpack_codes(chunk.x), unpack_codes(chunk.y)) * unpack_scale(chunk.z);
  return mat2x4(unpack_halves(chunk.xy), unpack_halves(chunk.zw));
}

// As bits, among which NaN is the largest.
uint largest_magnitude(mat2x4 columns) {
  const uvec4 most = max(floatBitsToUint(columns[0]) & 0x7FFFFFFFu, floatBitsToUint(columns[1]) & 0x7FFFFFFFu);
  return max(max(most.x, most.y), max(most.z, most.w));
}
