#version 460
// The layer norm, with a bias. A subgroup takes one row.

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Address dst, x, weights, biases;
  uint rows, cols;
  float epsilon;
};

void main() {
  uint row = gl_WorkGroupID.x * SUBGROUPS + gl_SubgroupID, first = row * cols;
  if (row >= rows) return;
  float sum = 0, squares = 0;
  for (uint i = LANE; i < cols; i += SUBGROUP) sum += InFloats(x).at[first + i];
  float mean = subgroupAdd(sum) / cols;
  for (uint i = LANE; i < cols; i += SUBGROUP) {
    float deviation = InFloats(x).at[first + i] - mean;
    squares += deviation * deviation;
  }
  float scale = inversesqrt(subgroupAdd(squares) / cols + epsilon);
  for (uint i = LANE; i < cols; i += SUBGROUP) {
    Floats(dst).at[first + i] = (InFloats(x).at[first + i] - mean) * scale * InFloats(weights).at[i] + InFloats(biases).at[i];
  }
}
