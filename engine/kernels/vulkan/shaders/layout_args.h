// How weights lie on the device. A unit is 32 whole numbers or 8 floats of a row. A panel has kPanelRows rows, in
// planes: the codes' low bits, their high bits, the units' scales, the blocks' scales, and each row's lift and bias. A
// plane is [unit][row], so that neighbouring invocations read neighbouring bytes.

const uint kPanelRows = 8;
const uint kRowAlignment = 32;  // In columns.

// What a code stands for.
const uint kPlainCodes = 0;  // Itself less the format's zero, or a signed byte.
const uint kLevelCodes = 1;  // One of IQ4's levels.
const uint kE2M1Codes = 2;
// These four are entries of a codebook, in the order of blocks::Signs. Their panels are as codebooks.glsl says.
const uint kGroupSignedEntries = 3;
const uint kEntrySignedEntries = 4;
const uint kParityEntries = 5;
const uint kValueSignedEntries = 6;
const uint kE4M3Codes = 7;  // From here on they are floats.
const uint kF16Codes = 8;
const uint kBF16Codes = 9;
const uint kF32Codes = 10;

// What scales a unit has.
const uint kNoScales = 0;
const uint kHalfScale = 1;
const uint kHalfScaleAndOffset = 2;
const uint kExponentScale = 3;
// With these, each block has a word of scales too.
const uint kSignedFactor = 4;
const uint kSignedFactors = 5;  // For each half of the unit.
const uint kFactorAndMinimum = 6;
const uint kFactorsAndMinimums = 7;  // For each half, as nibbles.
const uint kBlockFloat = 8;
const uint kOddFactor = 9;  // These two are the codebook formats'.
const uint kOddFactors = 10;

struct MatrixArgs {
  WordsIn panels;     // Or a table: the codebook, if there is one, and the address of each piece of them.
  uint piece_panels;  // Zero if there is no table.
  uint panel_bytes;
  uint rows;
  uint columns;
};
