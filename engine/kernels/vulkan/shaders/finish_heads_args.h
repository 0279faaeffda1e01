struct FinishHeadsArgs {
  FloatsIn queries;
  FloatsIn keys;
  FloatsIn values;
  FloatsOut finished_queries;
  WordsOut cache;
  RowsIn rows;
  IntsIn pages;
  FloatsIn query_norm;  // Each is null for no norm. Of a latent key, only the latent is normed.
  FloatsIn key_norm;
  RotationArgs rotation;
  float query_epsilon;
  float key_epsilon;
  uint tokens;
  uint query_heads;
  uint key_heads;
  uint windowed;
  uint size;
  uint latent;
};
