const uint kAttentionThreads = 128;

struct AttentionArgs {
  FloatsIn queries;
  WordsIn cache;
  FloatsOut result;
  FloatsIn sinks;  // Null for none. Like scores, they count in powers of two.
  RowsIn rows;
  RunsIn runs;
  IntsIn pages;
  FloatsOut partials;  // For each workgroup, [row][column] and then [row][base, weight], padded to four floats each.
  WordsOut arrivals;   // For each workgroup.
  float scale;
  uint sequences;
  uint size;
  uint latent;
  uint key_heads;
  uint group;
  uint window;
  uint windowed;
  uint least_rows;  // Sequences with fewer or more rows belong to another launch.
  uint most_rows;
  uint most_tiles;   // Of one sequence.
  uint most_splits;  // Of one tile.
  uint span;         // A tile gets a split for each so many keys. It is whole stages.
};
