// What a product does with its sums. It needs `args.product`.

#include "activation.glsl"

bool has_flag(uint flag) { return (args.product.flags & flag) != 0; }

float activate_as_asked(float gate, float up) {
  return activate(gate, up, args.product.sharpness, args.product.limit, args.product.up_offset, has_flag(kRectified));
}

void put_result(uint index, float result) {
  if (!IS_NULL(args.product.residual)) result = args.product.residual.at[index] + args.product.scale * result;
  args.product.results.at[index] = result;
}

// Takes an even row of the matrix and the next, with their biases added.
void finish(uint result_row, uint row, vec2 sums) {
  const uint start = result_row * args.product.result_stride, rows = args.product.matrix.rows;
  if (row >= rows) return;
  if (has_flag(kPaired)) {
    put_result(start + row / 2, activate_as_asked(sums.x, sums.y));
    return;
  }
  if (has_flag(kActivated)) {
    sums = vec2(activate_as_asked(sums.x, sums.x), activate_as_asked(sums.y, sums.y));
  }
  put_result(start + row, sums.x);
  if (row + 1 < rows) put_result(start + row + 1, sums.y);
}

// Of an even row and the next: their lifts, and then their biases.
vec4 lifts_and_biases(uint matrix, uint row) {
  MatrixRow at = FIND_ROW(args.product.matrix, matrix, row);
  const vec2 first = lift_and_bias(at, args.product.matrix.panel_bytes);
  ++at.row;
  return vec4(first, lift_and_bias(at, args.product.matrix.panel_bytes)).xzyw;
}
