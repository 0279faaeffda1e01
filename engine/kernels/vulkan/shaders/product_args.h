// Flags.
const uint kActivated = 1;
const uint kRectified = 2;
const uint kPaired = 4;      // Even rows are the gate's, and odd ones the up projection's.
const uint kWithShared = 8;  // The experts' sum has the shared expert's result, after the others.
// Without this, the lists of experts mean nothing. They are not null, since lavapipe loads in branches that no lane
// takes.
const uint kRouted = 16;

struct ProductArgs {
  MatrixArgs matrix;
  FloatsOut results;
  FloatsIn residual;  // If not null, it is added to `scale` times each result.
  uint result_stride;
  uint flags;
  float scale;
  float sharpness;
  float limit;
  float up_offset;
};

// For one token. Each of its ways, which are experts or heads, has a row of workgroups.
struct SingleArgs {
  ProductArgs product;
  FloatsIn values;
  FloatsIn norm;
  IntsIn ids;      // Unless routed, each way has the matrix of its own number.
  FloatsIn gates;  // If not null, the ways are summed with these weights. Only then is the residual added.
  FloatsOut sum;
  WordsOut counters;
  uint way_stride;  // In `values`.
  uint split;       // The invocations that share out each row.
  uint top_k;
  float epsilon;
};

// For several tokens. Each tile of them has one matrix, and a row of workgroups.
struct TiledArgs {
  ProductArgs product;
  WordsIn records;
  FloatsIn factors;
  WordsIn tiles;  // As sort.comp leaves them. Unless routed, the matrices take the operand's rows in turn.
  WordsIn order;
  uint operand_rows;
  uint matrices;
  uint split;
};

const uint kNarrowThreads = 256;
const uint kNarrowTokens = 8;
const uint kWideSide = 64;  // Rows and tokens.
const uint kCooperativeSubgroups = 4;
const uint kRowFragments = 2;  // For each subgroup.
