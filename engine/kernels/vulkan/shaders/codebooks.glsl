// Reads the codebook formats, whose blocks lie as in core/codebook_planes.h, each word beside those of the panel's
// other rows. weights.glsl includes this.

const bool kShifted = kCodes == kGroupSignedEntries || kCodes == kEntrySignedEntries;
const uint kFoldedGroups = kCodes == kParityEntries ? 1u : 0u;
const uint kUnitGroups = kScales == kOddFactors ? 2u : 1u;
const uint kFactorBits = kShifted ? 3u : 4u;
const uint kOctetEntries = kLowWords;
const uint kHighBits = kHighWords;

const uint kSingleBits = kUnitGroups - kFoldedGroups;
const uint kDoubleBits = kSingleBits + kHighBits % 2u * kOctetEntries;
const uint kEntrySigns = kDoubleBits + kHighBits / 2u * 2u;
const uint kUnitsAt = kEntrySigns + (kCodes == kEntrySignedEntries ? 1u : 0u);
const uint kUnitWords = kOctetEntries + (kShifted ? 0u : 1u);
const uint kBlockWords = kUnitsAt + 8u * kUnitWords;
const bool kScaleInFactors = kCodes == kEntrySignedEntries;

// `low` has the indices' low bytes and `more` their single bits, for each entry of an octet. Then `low` has the double
// bits and the signs, and `more` the factors.
Stored fetch_entries(MatrixRow at, uint unit) {
  WordsIn words = WordsIn(at.panel);
  const uint start = unit / 8 * (kBlockWords * kPanelRows + (kScaleInFactors ? 0 : kPanelRows / 2));
  const uint first = start + at.row, own = first + (kUnitsAt + unit % 8 * kUnitWords) * kPanelRows;
  Stored stored = Stored(uvec4(0), uvec4(0), unit % 8, 0);
  [[unroll]] for (uint e = 0; e < min(kOctetEntries, 2); ++e) {
    stored.low[e] = words.at[own + e * kPanelRows];
    if (kHighBits % 2 != 0) stored.more[e] = words.at[first + (kSingleBits + e) * kPanelRows];
  }
  if (kHighBits >= 2) stored.low.z = words.at[first + (kDoubleBits + unit % 8 / 4) * kPanelRows];
  if (!kShifted) stored.low.w = words.at[own + kOctetEntries * kPanelRows];
  if (kCodes == kEntrySignedEntries) stored.low.w = words.at[first + kEntrySigns * kPanelRows];
  if (kSingleBits >= 1) stored.more.z = words.at[first];
  if (kSingleBits == 2) stored.more.w = words.at[first + kPanelRows];
  if (!kScaleInFactors)
    stored.block_scales = words.at[start + kBlockWords * kPanelRows + at.row / 2] >> at.row % 2 * 16;
  return stored;
}

// For each of the four octets.
uvec4 entry_indices(Stored stored, uint entry) {
  const uint unit = stored.scales;
  uint high = stored.low.z >> unit % 4 * 2 & 0x03030303u;
  if (kHighBits % 2 != 0) high |= (stored.more[entry] >> unit & 0x01010101u) << kHighBits / 2 * 2;
  const uvec4 bytes = uvec4(0, 8, 16, 24);
  return uvec4(stored.low[entry]) >> bytes & 255u | (uvec4(high) >> bytes & 255u) << 8;
}

// No level is zero, so negating one carries nothing into the next byte.
uvec4 apply_signs(uvec4 levels, uint signs) {
  const uvec4 negated = uvec4(signs) >> uvec4(0, 1, 2, 3) & 0x01010101u;
  return (levels ^ negated * 255) + negated;
}

Unit decode_entries(Stored stored) {
  const uint unit = stored.scales;
  const uvec4 indices = entry_indices(stored, 0);
  uvec4 first, second;  // The first four values of each octet, and the rest.
  [[unroll]] for (uint octet = 0; octet < 4; ++octet) {
    const uvec2 levels = kOctetEntries == 1 ? Words2In(codebook).at[indices[octet]]
                                            : uvec2(WordsIn(codebook).at[indices[octet]],
                                                    WordsIn(codebook).at[entry_indices(stored, 1)[octet]]);
    first[octet] = levels.x;
    second[octet] = levels.y;
  }

  uvec2 factors = stored.more.zw >> kFactorBits * unit & (1u << kFactorBits) - 1;
  uint signs = stored.low.w;
  if (kFoldedGroups != 0) {
    uint sum = signs ^ signs << 16;
    sum ^= sum << 8;
    factors = uvec2((sum ^ sum << 4) >> 28, factors.x);
    signs ^= factors.x << 28;
  }
  if (kShifted) {
    // The levels are for a positive shift. With their top bits flipped, lowering one borrows nothing from the next.
    const uvec4 down = kCodes == kGroupSignedEntries ? uvec4(stored.more.z >> 24) : uvec4(signs) >> uvec4(0, 8, 16, 24);
    const uvec4 steps = (down >> unit & 1u) * 0x02020202u;
    first = (first ^ 0x80808080u) - steps ^ 0x80808080u;
    second = (second ^ 0x80808080u) - steps ^ 0x80808080u;
  } else {
    first = apply_signs(first, signs);
    second = apply_signs(second, signs >> 4);
  }
  const uint scale = kScaleInFactors ? stored.more.z >> 24 | stored.more.w >> 24 << 8 : stored.block_scales;
  return Unit(uvec4(first.xy, second.xy).xzyw, uvec4(first.zw, second.zw).xzyw,
              unpackHalf2x16(scale).x / 8 * vec2(2 * (kUnitGroups == 2 ? factors : factors.xx) + 1), vec2(0));
}
