// What the two launches of a shortlist share. Each has a row of workgroups for each row of logits.

#include "ordered_key.glsl"
#include "shortlist_args.h"

layout(push_constant) uniform Push { ShortlistArgs args; };

uint keys_of_stretch(uint level) { return kLogitsOfStretch >> kFanBits * level; }

// Where a level of this row starts among the maxima.
uint level_start(uint level) {
  uint start = gl_WorkGroupID.y * kMaximaOfStretch;
  for (uint below = 1; below < level; ++below) start += keys_of_stretch(below);
  return start * args.stretch_count;
}

FloatsIn row_logits() { return FloatsIn(uint64_t(args.logits) + 4 * gl_WorkGroupID.y * args.width); }
