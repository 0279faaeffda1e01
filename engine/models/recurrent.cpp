#include "engine/core/error.h"
#include "engine/models/blocks.h"

namespace conclave::models {
namespace {

Linear some_outputs(const Linear& whole, int64_t first, int64_t count) {
  Linear part{whole.weight.select_rows(first, 1, count)};
  if (!whole.bias.empty()) part.bias.assign(whole.bias.begin() + first, whole.bias.begin() + first + count);
  return part;
}

ops::Convolution convolution(const Weights& w, std::string_view name, int64_t channels, bool silu) {
  const int64_t taps = w.peek(name).columns;
  return {channels, taps, w.vector(name, channels * taps), w.bias(name, channels), silu};
}

}  // namespace

Block mamba2(const Config& c, const Weights& w) {
  const int64_t heads = w.peek("ssm_a").elements(), inner = w.peek("ssm_out").columns, groups = c.scan_groups;
  const Linear input = w.linear("ssm_in", c.width, Weights::kAny);
  const int64_t channels = input.weight.rows - inner - heads;
  if (inner % heads || channels <= inner || (channels - inner) % (2 * groups)) {
    fail("tensor {} of shape {} does not fit {} heads in {} groups", input.weight.name, input.weight.shape(), heads,
         groups);
  }
  const ops::Convolution conv = convolution(w, "ssm_conv1d", channels, true);
  const ops::Scan scan{.heads = heads,
                       .head_size = inner / heads,
                       .groups = groups,
                       .state_size = (channels - inner) / (2 * groups),
                       .decay = w.vector("ssm_a", heads),
                       .skip = w.vector("ssm_d", heads),
                       .dt_bias = w.bias("ssm_dt", heads)};
  const std::vector<float> norm = w.vector("ssm_norm", inner);
  const Linear output = w.linear("ssm_out", inner, c.width);
  const auto build = [=, epsilon = c.norm_epsilon](GraphBuilder& g, ValueId x) {
    const ValueId xbc = g.convolution(g.matmul(x, some_outputs(input, inner, channels)), conv);
    const ValueId y = g.scan(xbc, g.matmul(x, some_outputs(input, inner + channels, heads)), scan);
    const ValueId gated = g.glu(g.matmul(x, some_outputs(input, 0, inner)), y, {});
    return g.rms_norm(gated, norm, epsilon, groups);
  };
  return {build, output};
}

Block short_convolution(const Config& c, const Weights& w) {
  const Linear input = w.linear("shortconv.in_proj", c.width, 3 * c.width);
  const ops::Convolution conv = convolution(w, "shortconv.conv", c.width, false);
  const Linear output = w.linear("shortconv.out_proj", c.width, c.width);
  const auto build = [=, width = c.width](GraphBuilder& g, ValueId x) {
    const auto third = [&](int64_t index) { return g.matmul(x, some_outputs(input, index * width, width)); };
    const ValueId before = third(0), after = third(1), signal = third(2);
    return g.multiply(after, g.convolution(g.multiply(before, signal), conv));
  };
  return {build, output};
}

}  // namespace conclave::models
