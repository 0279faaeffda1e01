// A piece is four adjacent floats where their alignment allows, or else one float and three zeros. `size` says which,
// and must be a constant. Indices count pieces.

vec4 load_piece(FloatsIn from, uint index, uint size) {
  if (size == 4) return Floats4In(from).at[index];
  return vec4(from.at[index], 0, 0, 0);
}

// Of memory that the launch also writes.
vec4 reload_piece(FloatsOut from, uint index, uint size) {
  if (size == 4) return Floats4Out(from).at[index];
  return vec4(from.at[index], 0, 0, 0);
}

void store_piece(FloatsOut to, uint index, uint size, vec4 piece) {
  if (size == 4) {
    Floats4Out(to).at[index] = piece;
  } else {
    to.at[index] = piece.x;
  }
}
