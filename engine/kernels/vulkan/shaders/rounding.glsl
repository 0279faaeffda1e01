// Rounds a row of a product's input, with the whole workgroup. The includer defines put_part() for where it goes.

#include "operand_args.h"
#include "reduce.glsl"

void put_part(uint index, uvec4 part);

// Zeros past the row's end.
mat2x4 read_eight(FloatsIn row, uint first, uint columns) {
  if (columns % 8 == 0 && uint(uint64_t(row)) % 16 == 0) {
    return first < columns ? mat2x4(Floats4In(row).at[first / 4], Floats4In(row).at[first / 4 + 1]) : mat2x4(0);
  }
  mat2x4 x = mat2x4(0);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    if (first + i < columns) x[i / 4][i % 4] = row.at[first + i];
  }
  return x;
}

mat2x4 read_weighted(FloatsIn row, FloatsIn norm, uint first, uint columns, inout float squares) {
  const mat2x4 x = read_eight(row, first, columns);
  squares += dot(x[0], x[0]) + dot(x[1], x[1]);
  return IS_NULL(norm) ? x : matrixCompMult(x, read_eight(norm, first, columns));
}

// As bits, among which NaN is the largest.
uint largest_of(mat2x4 x) {
  const uvec4 bits = max(floatBitsToUint(x[0]) & 0x7FFFFFFFu, floatBitsToUint(x[1]) & 0x7FFFFFFFu);
  return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

uint pack_bytes(ivec4 codes) {
  const uvec4 bytes = (uvec4(codes) & 0xFFu) << uvec4(0, 8, 16, 24);
  return bytes.x | bytes.y | bytes.z | bytes.w;
}

// Four neighbouring lanes make one record.
void round_to_bytes(mat2x4 x, uint eighth, bool wanted) {
  uint bits = largest_of(x);
  bits = max(bits, subgroupShuffleXor(bits, 1));
  const float largest = uintBitsToFloat(max(bits, subgroupShuffleXor(bits, 2)));
  const float factor = largest > 1e-35 ? 127 / largest : 0;
  const ivec4 front = ivec4(roundEven(x[0] * factor)), back = ivec4(roundEven(x[1] * factor)), both = front + back;
  const uvec2 own = uvec2(pack_bytes(front), pack_bytes(back)), next = subgroupShuffleXor(own, 1);
  int sum = both.x + both.y + both.z + both.w;
  sum += subgroupShuffleXor(sum, 1);
  const int other_sum = subgroupShuffleXor(sum, 2);
  if (!wanted) return;
  if (eighth % 2 == 0) put_part(eighth / 4 * 3 + eighth % 4 / 2, uvec4(own, next));
  if (eighth % 4 == 1)
    put_part(eighth / 4 * 3 + 2, floatBitsToUint(vec4(largest / 127, sum, other_sum, sum + other_sum)));
}

// Gives the row's factor, which has the norm's divisor in it.
float round_row(uint form, FloatsIn row, FloatsIn norm, float epsilon, uint columns) {
  const uint lane = gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID, eighths = divide_up(columns, 32) * 4;
  float squares = 0, lift = 1;
  if (form == kHalfOperand) {
    uint bits = 0;
    for (uint eighth = lane; eighth < eighths; eighth += gl_WorkGroupSize.x) {
      bits = max(bits, largest_of(read_weighted(row, norm, eighth * 8, columns, squares)));
    }
    // The largest value goes between 2^14 and 2^15.
    lift = uintBitsToFloat(uint(268 - clamp(int(workgroup_max(bits) >> 23), 30, 250)) << 23);
    squares = 0;
  }
  for (uint start = 0; start < eighths; start += gl_WorkGroupSize.x) {
    const uint eighth = start + lane;
    const mat2x4 x = read_weighted(row, norm, eighth * 8, columns, squares) * lift;
    if (form == kByteOperand) {
      round_to_bytes(x, eighth, eighth < eighths);
    } else if (form == kFloatOperand && eighth < eighths) {
      put_part(2 * eighth, floatBitsToUint(x[0]));
      put_part(2 * eighth + 1, floatBitsToUint(x[1]));
    } else if (eighth < eighths) {
      put_part(eighth, pack_halves(x[0], x[1]));
    }
  }
  if (IS_NULL(norm)) return 1 / lift;
  return inversesqrt(workgroup_sum(squares) / columns + epsilon) / lift;
}
