#version 460
// Reads memory as fast as it can, to measure that.

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Address x, dst;
  uint count;
};

void main() {
  uvec4 sum = uvec4(0);
  for (uint i = gl_WorkGroupID.x * GROUP + THREAD; i < count; i += gl_NumWorkGroups.x * GROUP) sum += InWords4(x).at[i];
  Words(dst).at[gl_WorkGroupID.x * GROUP + THREAD] = sum.x + sum.y + sum.z + sum.w;
}
