// Lets the last workgroup to finish one part of the work do the next, which saves a barrier. No workgroup waits.

// What workgroups hand to the last one must be written and read through this. glslc ignores the qualifier on a block.
layout(buffer_reference, std430, buffer_reference_align = 4) buffer HandedFloats { coherent float at[]; };

shared bool arrived_last;

// Every invocation must call this. The counter starts at zero, and the last arrival puts it back.
bool arrives_last(WordsOut counters, uint counter, uint arrivals) {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeDevice, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease);
  if (gl_LocalInvocationIndex == 0) {
    const uint earlier =
        atomicAdd(counters.at[counter], 1u, gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    arrived_last = earlier == arrivals - 1;
    if (earlier == arrivals - 1) atomicStore(counters.at[counter], 0u, gl_ScopeDevice, 0, gl_SemanticsRelaxed);
  }
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeDevice, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease);
  return arrived_last;
}
