// What every shader starts with. A shader may count on 256 invocations and 32 KiB of shared memory. Its workgroup must
// be a multiple of 64, and is made of full subgroups.

// Only cooperative matrices use the Vulkan memory model. It has Mesa 22 put a barrier at each use of shared memory.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

// SignedZeroInfNanPreserve for 32 bits. Without it, a driver may assume that no float is infinite or NaN.
spirv_execution_mode(capabilities = [4466], 4461, 32);

// A power of two from 4 to 64.
layout(constant_id = 0) const uint kSubgroup = 32;

// As in graph/ops.h.
const int kAbsentExpert = -1;

// As in graph/device_step.h.
struct Row {
  int token;
  int position;
  int first_page;
  int slot;
  int first_window_page;
};
struct Run {
  int first_row;
  int rows;
};

// Device memory, by its address.
#define REFERENCE(name, access, type, alignment) \
  layout(buffer_reference, std430, buffer_reference_align = alignment) access buffer name { type at[]; }

REFERENCE(FloatsIn, readonly, float, 4);
REFERENCE(IntsIn, readonly, int, 4);
REFERENCE(WordsIn, readonly, uint, 4);
REFERENCE(RowsIn, readonly, Row, 4);
REFERENCE(RunsIn, readonly, Run, 4);
REFERENCE(FloatsOut, restrict, float, 4);
REFERENCE(IntsOut, restrict, int, 4);
REFERENCE(WordsOut, restrict, uint, 4);

// Views of the same, for wider accesses.
REFERENCE(Floats4In, readonly, vec4, 16);
REFERENCE(Words2In, readonly, uvec2, 8);
REFERENCE(Words4In, readonly, uvec4, 16);
REFERENCE(Floats4Out, restrict, vec4, 16);
REFERENCE(Words2Out, restrict, uvec2, 8);
REFERENCE(Words4Out, restrict, uvec4, 16);

#define IS_NULL(reference) (uint64_t(reference) == 0)

// In a Grid::of(), whose last few may be too many.
uint group_index() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

uint divide_up(uint value, uint step) { return (value + step - 1) / step; }

uvec4 pack_halves(vec4 front, vec4 back) {
  return uvec4(packHalf2x16(front.xy), packHalf2x16(front.zw), packHalf2x16(back.xy), packHalf2x16(back.zw));
}
