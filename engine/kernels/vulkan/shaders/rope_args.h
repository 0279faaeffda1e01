const uint kRopeThreads = 128;

struct RopeArgs {
  FloatsIn x;
  FloatsOut turned;
  RowsIn rows;
  RotationArgs rotation;
  uint tokens;
  uint heads;
  uint size;         // Of a head in x.
  uint turned_size;  // Of one in the result. What RoPE sees is the end of both.
};
