const uint kElementThreads = 256;

// What the shader makes.
const uint kAdd = 0;
const uint kMultiply = 1;
const uint kScale = 2;
const uint kSigmoid = 3;
const uint kGlu = 4;
const uint kSelectOutputs = 5;
const uint kColumns = 6;
const uint kConcat = 7;
const uint kWeightedSum = 8;
const uint kAddBias = 9;
const uint kGather = 10;

// Lengths are in floats.
struct ElementsArgs {
  FloatsIn first;
  FloatsIn last;  // An op with one input has it as both.
  FloatsIn bias;
  IntsIn output_rows;
  FloatsOut result;
  uint count;
  uint width;        // Of a row of the result.
  uint first_width;  // Of a row of the first input.
  uint first_column;
  uint top_k;
  float factor;
  ActivationArgs activation;
};
