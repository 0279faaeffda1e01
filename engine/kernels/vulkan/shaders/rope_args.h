const uint kRopeThreads = 128;

struct RopeArgs {
  FloatsIn x;
  FloatsOut turned;
  RowsIn rows;
  RotationArgs rotation;
  uint tokens;
  uint heads;
  uint size;         // Of a head in x.
  uint turned_size;  // Of one in the result.
  uint seen;         // The columns that RoPE sees, at the end of both.
};
