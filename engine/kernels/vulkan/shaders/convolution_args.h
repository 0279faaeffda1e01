const uint kConvolutionThreads = 128;
const uint kConvolutionSpan = 8;  // Rows.

struct ConvolutionArgs {
  FloatsIn weights;  // [taps, channels], and then the bias.
  FloatsIn x;
  RowsIn rows;
  RunsIn runs;
  FloatsOut result;
  FloatsOut states;  // For each slot [taps - 1, channels], the oldest input first.
  uint channels;
  uint silu;
  uint tokens;
  uint sequences;
};
