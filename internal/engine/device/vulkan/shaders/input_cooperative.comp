#version 460
// Rounds rows to float16 for the matrix units. Each is first divided by a power of two that brings its largest number
// near the top of that type's range, and that factor follows the row, in 16 bytes. A subgroup takes one row.

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Address x, dst;
  uint rows, cols;
};

void main() {
  uint row = gl_WorkGroupID.x * SUBGROUPS + gl_SubgroupID;
  if (row >= rows) return;
  Address from = x + Address(row) * (4 * cols), to = dst + Address(row) * (2 * cols + 16);
  vec4 sizes = vec4(0);
  for (uint i = LANE; i < cols / 4; i += SUBGROUP) sizes = max(sizes, abs(InFloats4(from).at[i]));
  float largest = subgroupMax(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
  // The largest comes to lie between 2¹⁴ and 2¹⁵. This is the factor's exponent, as a float stores it.
  uint exponent = max(floatBitsToUint(largest) >> 23, 15) - 14;
  float scale = uintBitsToFloat(254 - exponent << 23);
  for (uint i = LANE; i < cols / 4; i += SUBGROUP) {
    vec4 v = scale * InFloats4(from).at[i];
    Words2(to).at[i] = uvec2(toHalves(v.xy), toHalves(v.zw));
  }
  if (LANE == 0) Words(to).at[cols / 2] = exponent << 23;
}
