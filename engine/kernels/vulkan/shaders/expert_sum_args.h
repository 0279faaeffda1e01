struct ExpertSumArgs {
  FloatsOut results;  // [top_k, tokens, width]. It is only read.
  FloatsIn gates;
  FloatsIn shared_result;  // Or null.
  FloatsIn residual;
  FloatsOut sum;
  uint tokens;
  uint width;
  uint top_k;
  float scale;
};

const uint kExpertSumThreads = 256;
