// Reads packed weights of any format.

#include "layout_args.h"

// As Layout in packing.h.
layout(constant_id = 1) const uint kCodes = 0;
layout(constant_id = 2) const uint kScales = 0;
layout(constant_id = 3) const uint kLowWords = 4;
layout(constant_id = 4) const uint kHighWords = 0;
layout(constant_id = 5) const uint kScaleBytes = 0;
layout(constant_id = 6) const uint kBlockUnits = 8;
layout(constant_id = 7) const uint kZero = 0;

const bool kFloats = kCodes >= kE4M3Codes;
const bool kHasCodebook = kCodes >= kGroupSignedEntries && !kFloats;
const uint kCodebookBytes = kHasCodebook ? (256u << kHighWords) * 8u / kLowWords : 0u;
const uint kUnitValues = kFloats ? 8u : 32u;
const bool kHalvesDiffer = kScales == kOddFactors || kScales == kSignedFactors || kScales == kFactorsAndMinimums;
const bool kHasOffsets =
    kZero != 0u || kScales == kHalfScaleAndOffset || kScales == kFactorAndMinimum || kScales == kFactorsAndMinimums;

uint units_of(uint columns) { return divide_up(columns, kRowAlignment) * (kRowAlignment / kUnitValues); }

struct MatrixRow {
  uint64_t panel;
  uint row;  // In the panel.
  uint units;
};

// Of the matrix whose row was found last. It stays in the caches: some shaders have no shared memory left for it.
uint64_t codebook;

// A row past the matrix's end gives one of its last panel.
MatrixRow find_row(uint64_t panels, uint piece_panels, uint panel_bytes, uint rows, uint columns, uint matrix,
                   uint row) {
  const uint count = divide_up(rows, kPanelRows);
  uint panel = matrix * count + min(row / kPanelRows, count - 1);
  codebook = panels;
  if (piece_panels != 0) {
    const uvec2 piece = Words2In(panels + kCodebookBytes).at[panel / max(piece_panels, 1)];
    panels = uint64_t(piece.y) << 32 | piece.x;
    panel %= piece_panels;
  }
  return MatrixRow(panels + panel * panel_bytes, row % kPanelRows, units_of(columns));
}
#define FIND_ROW(m, matrix, row) \
  find_row(uint64_t(m.panels), m.piece_panels, m.panel_bytes, m.rows, m.columns, matrix, row)

// The power of two that takes the row's weights to the top of a half's range, and its bias.
vec2 lift_and_bias(MatrixRow at, uint panel_bytes) {
  return uintBitsToFloat(Words2In(at.panel).at[panel_bytes / 8 - kPanelRows + at.row]);
}

// A unit as it was read, so that it can be fetched well before it is used.
struct Stored {
  uvec4 low;
  uvec4 more;  // The rest of the low bits, or the high ones.
  uint scales;
  uint block_scales;
};

// Thirty-two signed bytes, each half with its scale and offset, or else eight floats.
struct Unit {
  uvec4 front;
  uvec4 back;
  vec2 scale;
  vec2 offset;
};

#include "codebooks.glsl"

Stored fetch(MatrixRow at, uint unit) {
  if (kHasCodebook) return fetch_entries(at, unit);
  const uint index = unit * kPanelRows + at.row, plane = at.units * kPanelRows;
  Stored stored = Stored(uvec4(0), uvec4(0), 0, 0);
  if (kLowWords == 2) stored.low.xy = Words2In(at.panel).at[index];
  if (kLowWords >= 4) stored.low = Words4In(at.panel).at[index];
  if (kLowWords == 8) stored.more = Words4In(at.panel).at[plane + index];
  if (kHighWords == 1) stored.more.x = WordsIn(at.panel).at[plane * kLowWords + index];
  if (kHighWords == 2) stored.more.xy = Words2In(at.panel).at[plane * kLowWords / 2 + index];
  const uint scales = plane * (kLowWords + kHighWords), byte = index * kScaleBytes;
  if (kScaleBytes != 0) stored.scales = WordsIn(at.panel).at[scales + byte / 4] >> byte % 4 * 8;
  if (kScales >= kSignedFactor) {
    const uint block_scales = scales + plane * kScaleBytes / 4;
    stored.block_scales = WordsIn(at.panel).at[block_scales + unit / kBlockUnits * kPanelRows + at.row];
  }
  return stored;
}

#include "formats.glsl"
