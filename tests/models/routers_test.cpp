// A guard against a zero sum leaves no trace in ordinary logits, and a lost fusion none at all, so these read the plan.

#include <gmock/gmock.h>

#include "engine/formats/synthetic.h"
#include "engine/graph/plan.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/models/model.h"
#include "tests/support/files.h"

namespace conclave {
namespace {

using Guard = Routing::Normalization;

struct Family {
  std::string name;
  int routers;
  std::optional<Guard> guard;  // What transformers divides the chosen weights by, if anything.
};

void PrintTo(const Family& family, std::ostream* out) { *out << family.name; }

constexpr Guard kPlainSum{}, kDeepSeekSum{.epsilon = 1e-20F};

const Family kFamilies[] = {
    {"mixtral", 2, kPlainSum},
    {"gpt_oss", 2, std::nullopt},
    {"granitemoe", 2, std::nullopt},
    {"deepseek_v2", 2, std::nullopt},
    {"deepseek_v2_lite", 1, std::nullopt},
    {"deepseek_v3", 1, kDeepSeekSum},
    {"glm4_moe_lite", 2, kDeepSeekSum},
    {"glm4_moe", 1, kDeepSeekSum},
    {"bailing_moe_v2", 2, kDeepSeekSum},
    {"dots1", 1, kDeepSeekSum},
    {"nemotron_h", 2, kDeepSeekSum},
    {"ernie4_5_moe", 2, Guard{.floor = 1e-12F}},
    {"lfm2_moe", 2, Guard{.epsilon = 1e-6F}},
    {"qwen2_moe", 2, std::nullopt},
    {"qwen3_moe", 2, kPlainSum},
};

class Routers : public ::testing::TestWithParam<Family> {
 protected:
  static Plan plan(const char* format) {
    const auto path = testing::fixture("models") / GetParam().name / format;
    return make_plan(build_model(open_checkpoint(path)).graph, CpuBackend(1));
  }
};

INSTANTIATE_TEST_SUITE_P(, Routers, ::testing::ValuesIn(kFamilies), ::testing::PrintToStringParamName());

TEST_P(Routers, AreEachOneFusedOpOnTheCpu) {
  for (const char* format : {"hf", "model.gguf"}) {
    const Plan planned = plan(format);
    SCOPED_TRACE(describe(planned));
    const auto count = [&](std::string_view name) {
      return std::ranges::count(planned.graph.nodes, name, &Node::name);
    };
    EXPECT_EQ(count("norm+router+route"), GetParam().routers);
    for (const std::string_view name :
         {ops::Route::kName, ops::AddBias::kName, ops::Softmax::kName, ops::MaskGroups::kName, ops::TopK::kName,
          ops::Gather::kName, ops::Normalize::kName}) {
      EXPECT_EQ(count(name), 0) << name;
    }
    // Qwen2-MoE's shared expert has a sigmoid gate of its own.
    if (GetParam().name != "qwen2_moe") EXPECT_EQ(count(ops::Sigmoid::kName), 0);
  }
}

TEST_P(Routers, HaveTheirFamilysGuardAgainstAZeroSum) {
  for (const char* format : {"hf", "model.gguf"}) {
    SCOPED_TRACE(format);
    const std::optional<Guard>& wanted = GetParam().guard;
    const Plan planned = plan(format);
    int routers = 0;
    for (const Node& node : planned.graph.nodes) {
      const auto* router = node.as<ops::NormRoute>();
      if (!router) continue;
      ++routers;
      const std::optional<Guard>& found = router->routing.normalize;
      ASSERT_EQ(found.has_value(), wanted.has_value());
      if (found && wanted)
        EXPECT_EQ(std::pair(found->epsilon, found->floor), std::pair(wanted->epsilon, wanted->floor));
    }
    EXPECT_EQ(routers, GetParam().routers);
  }
}

TEST(OldDeepSeekFile, GetsTheReleasesGatingAndGroups) {
  Checkpoint checkpoint = make_synthetic_checkpoint("deepseek-v3", 4);
  checkpoint.config.router = {};
  const Graph graph = build_model(checkpoint).graph;
  const auto node = std::ranges::find(graph.nodes, ops::Route::kName, &Node::name);
  ASSERT_NE(node, graph.nodes.end());
  const Routing& routing = node->as<ops::Route>()->routing;
  EXPECT_EQ(std::tuple(routing.score, routing.groups.used, routing.groups.count),
            std::tuple(Routing::Score::sigmoid, 4, 8));
}

}  // namespace
}  // namespace conclave
