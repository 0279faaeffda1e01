// A unit of weights times a record of the operand.

// OpSDot on four packed bytes, with the capabilities DotProductInput4x8BitPacked and DotProduct.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int signed_dot(uint a, uint b, spirv_literal int packing);

const uint kRecordParts = kFloats ? 2u : 3u;  // Of 16 bytes.

struct Record {
  uvec4 front;
  uvec4 back;
  uvec4 scale_and_sums;
};
#define READ_RECORD(parts, index)                                      \
  Record(parts[(index)*kRecordParts], parts[(index)*kRecordParts + 1], \
         kFloats ? uvec4(0) : parts[(index)*kRecordParts + kRecordParts - 1])

int dot_bytes(uvec4 a, uvec4 b) {
  return signed_dot(a.x, b.x, 0) + signed_dot(a.y, b.y, 0) + signed_dot(a.z, b.z, 0) + signed_dot(a.w, b.w, 0);
}

float dot_unit(Unit w, Record x) {
  if (kFloats) {
    return dot(uintBitsToFloat(w.front), uintBitsToFloat(x.front)) +
           dot(uintBitsToFloat(w.back), uintBitsToFloat(x.back));
  }
  const vec4 side = uintBitsToFloat(x.scale_and_sums);
  const ivec2 dots = ivec2(dot_bytes(w.front, x.front), dot_bytes(w.back, x.back));
  float sum = kHalvesDiffer ? dot(w.scale, vec2(dots)) : w.scale.x * (dots.x + dots.y);
  if (kHasOffsets) sum += kHalvesDiffer ? dot(w.offset, side.yz) : w.offset.x * side.w;
  return sum * side.x;
}
