struct RoundArgs {
  FloatsIn values;
  FloatsIn norm;  // If not null, the weights of an RMS norm to apply first.
  WordsOut records;
  FloatsOut factors;
  uint rows;
  uint columns;
  uint stride;
  float epsilon;
};
