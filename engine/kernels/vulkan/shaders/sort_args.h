struct SortArgs {
  IntsIn ids;
  WordsOut tiles;  // Four words each: the expert, the first place in `order`, the count or zero, and nothing.
  WordsOut order;  // Rows of the result, as slot * tokens + token, by expert.
  uint tokens;
  uint top_k;
  uint tile_rows;
  uint tile_count;
};
