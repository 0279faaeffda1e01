const uint kScanThreads = 128;

struct ScanArgs {
  FloatsIn constants;  // Each head's decay, then each one's skip, then each one's dt_bias.
  FloatsIn xbc;
  FloatsIn dt;
  RowsIn rows;
  RunsIn runs;
  FloatsOut result;
  FloatsOut states;  // For each slot [heads, head_size, state_size].
  uint heads;
  uint head_size;
  uint groups;
  uint state_size;
};
