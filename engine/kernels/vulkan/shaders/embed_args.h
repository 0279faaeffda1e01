struct EmbedArgs {
  MatrixArgs table;
  RowsIn rows;
  FloatsOut values;
  uint tokens;
};
