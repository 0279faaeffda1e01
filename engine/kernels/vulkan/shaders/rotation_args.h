// As ops::Rope. With no pairs, it turns nothing.
struct RotationArgs {
  FloatsIn frequencies;
  uint pairs;
  uint halves;
  float magnitude;
  uint first_column;  // Of a head: where the part that RoPE sees begins.
};
