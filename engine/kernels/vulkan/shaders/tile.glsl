// The tokens of a workgroup. It needs `args`, as TiledArgs, and finish.glsl.

struct Tile {
  uint matrix;
  uint first;
  uint count;
};

Tile find_tile(uint size) {
  const uint index = gl_WorkGroupID.y;
  if (has_flag(kRouted)) {
    const uvec4 listed = Words4In(args.tiles).at[index];
    return Tile(listed.x, listed.y, listed.z);
  }
  const uint first = index / args.matrices * size;
  return Tile(index % args.matrices, first, min(size, args.operand_rows / args.matrices - first));
}

// A token past the tile's end gives its last.
uint result_row(Tile tile, uint token) {
  const uint place = tile.first + min(token, tile.count - 1);
  return has_flag(kRouted) ? args.order.at[place] : place * args.matrices + tile.matrix;
}

// A token's experts may share one row of the operand.
uint operand_row(uint result) { return result % args.operand_rows; }
