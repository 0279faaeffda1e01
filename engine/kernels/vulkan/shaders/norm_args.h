struct NormArgs {
  FloatsIn gate;  // Of an activation that comes first, whose other input is x.
  FloatsIn x;
  FloatsIn weight;
  FloatsOut result;
  uint parts;   // That are each normed by themselves.
  uint groups;  // The parts of a row.
  uint width;   // Of a part.
  float epsilon;
  ActivationArgs activation;
};
