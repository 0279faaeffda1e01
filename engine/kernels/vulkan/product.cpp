#include "engine/kernels/vulkan/product.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/core/arithmetic.h"

namespace conclave::vulkan {
namespace {

#include "engine/kernels/vulkan/shaders/operand_args.h"
#include "engine/kernels/vulkan/shaders/product_args.h"
#include "engine/kernels/vulkan/shaders/round_args.h"
#include "engine/kernels/vulkan/shaders/sort_args.h"

// With more rows than this for each matrix, on average, a product takes the wide shader.
constexpr int64_t kMostNarrowRows = 12;
// Enough loads under way to fill the memory bus of a large GPU.
constexpr int64_t kBusyInvocations = 1 << 17;
// The shared memory for one token's input, in parts. The smaller leaves room for more workgroups.
constexpr int64_t kSingleRooms[] = {768, 1536};
constexpr int64_t kPartWords = 4;
constexpr int64_t kTileWords = 4;

int64_t parts_in_row(uint form, int64_t columns) {
  return divide_up(columns, kRowAlignment) * (form == kByteOperand ? 3 : form == kFloatOperand ? 8 : 4);
}

uint dot_form(const Layout& layout) { return layout.floats() ? kFloatOperand : kByteOperand; }

// Zero if none is enough.
int64_t single_room(const Matrix& matrix) {
  const auto* room =
      std::ranges::lower_bound(kSingleRooms, parts_in_row(dot_form(matrix.layout), matrix.arguments.columns));
  return room == std::end(kSingleRooms) ? 0 : *room;
}

// Each expert that has any rows may leave one tile nearly empty.
int64_t most_tiles(int64_t rows, int64_t experts, int64_t tile_rows) {
  return (rows + std::min(rows, experts) * (tile_rows - 1)) / tile_rows;
}

// Of the matrices that some of the rows have, if the experts are chosen evenly.
double expected_matrices(const Grouping& grouping, int64_t matrices) {
  const double share = std::min(static_cast<double>(grouping.ways) / matrices, 1.0);
  return matrices * (1 - std::pow(1 - share, grouping.tokens));
}

}  // namespace

Product::Product(Setup& setup, const Linear& linear, const Shape& shape, const Linear* up,
                 const std::optional<Activation>& activation)
    : context_(setup.context),
      matrix_(pack(setup, linear, up)),
      paired_(up),
      activation_(activation),
      single_room_(single_room(matrix_)),
      single_(has_single() ? setup.pipeline("product_single", matrix_.layout.constants({single_room_})) : nullptr),
      narrow_{setup.pipeline("product_narrow", matrix_.layout.constants()),
              setup.pipeline("round", {dot_form(matrix_.layout)}), dot_form(matrix_.layout), kNarrowTokens, 0},
      wide_(choose_wide(setup, linear.weight)),
      sort_(shape.routed ? setup.pipeline("sort") : nullptr) {
  const int64_t rows = setup.capacity.tokens * shape.ways, inputs = setup.capacity.tokens * shape.inputs;
  const int64_t narrow_inputs = std::min(inputs, kMostNarrowRows * std::max(matrix_.experts, shape.ways));
  setup.need_scratch(kPartWords * std::max(narrow_inputs * parts_in_row(narrow_.form, columns()),
                                           inputs * parts_in_row(wide_.form, columns())));
  setup.need_scratch(inputs);
  if (!shape.routed) return;
  setup.need_scratch(kTileWords * most_tiles(rows, matrix_.experts, kNarrowTokens));
  setup.need_scratch(rows);
}

Product::Tiled Product::choose_wide(Setup& setup, const Tensor& weight) const {
  const DeviceFacts& device = context_.device;
  // Routers are the matrices that files keep in full precision, and a rounded logit can change the experts.
  const bool router = matrix_.layout.codes == kF32Codes && weight.rows <= kMaxExperts;
  if (!device.fragment || router) {
    return {setup.pipeline("product_wide", matrix_.layout.constants()), narrow_.round, narrow_.form, kWideSide,
            kWideSide};
  }
  const auto [m, n, k] = *device.fragment;
  const int64_t token_fragments = device.subgroup_size >= 32 ? 8 : 4;  // Narrower subgroups have fewer registers.
  const auto constants =
      matrix_.layout.constants({m, n, k, token_fragments, kCooperativeSubgroups * device.subgroup_size});
  return {setup.pipeline("product_cooperative", constants), setup.pipeline("round", {kHalfOperand}), kHalfOperand,
          token_fragments * n, kCooperativeSubgroups * kRowFragments * m};
}

// Fewer invocations to a row mean fewer workgroups, each of which reads the whole input.
int64_t Product::split(int64_t tiles) const {
  const uint64_t wanted = divide_up(kBusyInvocations, tiles * matrix_.arguments.rows);
  const uint64_t most = std::clamp<int64_t>(matrix_.layout.units(columns()) / 2, 1, kNarrowThreads / kPanelRows);
  return std::bit_floor(std::min(std::max<uint64_t>(std::bit_ceil(wanted), 4), most));
}

auto Product::arguments(const Grouping& grouping, const Result& result) const {
  const Activation activation = activation_.value_or(Activation{});
  const bool with_shared = result.single_sum && result.single_sum->with_shared;
  return ProductArgs{
      matrix_.arguments,
      result.stride || result.single_sum ? context_.shares(result.values) : context_.writes(result.values),
      context_.reads(result.residual),
      static_cast<uint>(result.stride ? result.stride : outputs()),
      (activation_ ? kActivated : 0) | (activation.rectify ? kRectified : 0) | (paired_ ? kPaired : 0) |
          (with_shared ? kWithShared : 0) | (grouping.routed() ? kRouted : 0),
      result.scale,
      activation.sharpness,
      activation.limit,
      activation.up_offset};
}

const Operand::Rounded& Product::round(const Tiled& shader, Operand& operand) const {
  const auto [entry, is_new] = operand.forms.try_emplace(shader.form);
  Operand::Rounded& rounded = entry->second;
  if (!is_new) return rounded;
  const int64_t rows = operand.rows();
  rounded = {context_.scratch(kPartWords * rows * parts_in_row(shader.form, columns())), context_.scratch(rows)};
  context_.launch("round", shader.round,
                  RoundArgs{context_.reads(operand.values), operand.norm.weights, context_.writes(rounded.records),
                            context_.writes(rounded.factors), static_cast<uint>(rows), static_cast<uint>(columns()),
                            static_cast<uint>(operand.stride), operand.norm.epsilon},
                  Grid::of(rows));
  return rounded;
}

const Grouping::Sorted& Product::sort(const Tiled& shader, Grouping& grouping) const {
  const auto [entry, is_new] = grouping.tile_sizes.try_emplace(shader.tokens);
  Grouping::Sorted& sorted = entry->second;
  if (!is_new || !grouping.routed()) return sorted;
  const int64_t tiles = most_tiles(grouping.ids.elements, matrix_.experts, shader.tokens);
  sorted = {context_.scratch(kTileWords * tiles), context_.scratch(grouping.ids.elements)};
  context_.launch("sort", sort_,
                  SortArgs{context_.reads(grouping.ids), context_.writes(sorted.tiles), context_.writes(sorted.order),
                           static_cast<uint>(grouping.tokens), static_cast<uint>(grouping.ways),
                           static_cast<uint>(shader.tokens), static_cast<uint>(tiles)},
                  {});
  return sorted;
}

void Product::launch_single(const char* name, const Operand& operand, const Grouping& grouping,
                            const Result& result) const {
  const SingleSum sum = result.single_sum.value_or(SingleSum{.split = split(grouping.ways)});
  const SingleArgs single{
      arguments(grouping, result),   context_.reads(operand.values),
      operand.norm.weights,          context_.reads(grouping.routed() ? grouping.ids : operand.values),
      context_.reads(sum.gates),     context_.shares(sum.sum),
      context_.shares(sum.counters), static_cast<uint>(operand.rows() > 1 ? operand.stride : 0),
      static_cast<uint>(sum.split),  static_cast<uint>(sum.gates.elements),
      operand.norm.epsilon};
  context_.launch(name, single_, single, {divide_up(matrix_.arguments.rows * sum.split, kNarrowThreads), grouping.ways},
                  matrix_.expert_bytes * grouping.ways);
}

void Product::launch(const char* name, Operand& operand, Grouping& grouping, const Result& result) const {
  if (grouping.tokens == 1 && has_single()) return launch_single(name, operand, grouping, result);
  const int64_t ways_here = std::min(grouping.ways, matrix_.experts);  // Any others are absent.
  const Tiled& shader = grouping.tokens * ways_here > kMostNarrowRows * matrix_.experts ? wide_ : narrow_;
  const auto& [records, factors] = round(shader, operand);
  const auto& [tiles, order] = sort(shader, grouping);
  const int64_t tile_count =
      grouping.routed() ? tiles.elements / kTileWords : divide_up(grouping.tokens, shader.tokens) * grouping.ways;
  const int64_t shared_by = split(tile_count), group_rows = shader.rows ? shader.rows : kNarrowThreads / shared_by;
  const TiledArgs tiled{arguments(grouping, result),
                        context_.reads(records),
                        context_.reads(factors),
                        context_.reads(grouping.routed() ? tiles : records),
                        context_.reads(grouping.routed() ? order : records),
                        static_cast<uint>(operand.rows()),
                        static_cast<uint>(grouping.ways),
                        static_cast<uint>(shared_by)};
  context_.launch(name, shader.pipeline, tiled, {divide_up(matrix_.arguments.rows, group_rows), tile_count},
                  matrix_.expert_bytes * expected_matrices(grouping, matrix_.experts));
}

}  // namespace conclave::vulkan
