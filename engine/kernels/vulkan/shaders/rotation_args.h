// As ops::Rope. With no pairs, it turns nothing.
struct RotationArgs {
  FloatsIn table;  // The frequency of each pair, and then the magnitude.
  uint pairs;
  uint halves;
};
