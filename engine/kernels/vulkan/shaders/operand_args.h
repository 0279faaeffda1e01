// The forms that a product's input is rounded to. Each has rows of records, and then a factor for each row.

const uint kByteOperand = 0;   // For 32 columns: their codes, then the scale and the sums of each half and of both.
const uint kFloatOperand = 1;  // For 8 columns.
const uint kHalfOperand = 2;   // For 8 columns.
