#version 460
// Gates an n-gram's value into a stream, and norms it for the convolution. A workgroup takes one stream of one row.

#include "common.glsl"
#include "team.glsl"

layout(push_constant) uniform Arguments {
  Address residual, projected, normed, keyNorm, queryNorm, convNorm;
  float keyEpsilon, queryEpsilon, convEpsilon;
  uint width;
};

// Keeps the gate's square root away from its infinite slope at 0.
const float LEAST_AGREEMENT = 1e-6;

float mean(float sum) { return teamSum(sum, GROUP) / width; }

void main() {
  uint streams = gl_NumWorkGroups.x, row = gl_WorkGroupID.y, first = gl_WorkGroupID.x * width;
  uint stream = row * streams * width + first, key = row * (streams + 1) * width + first, value = key - first + streams * width;
  vec4 sums = vec4(0);
  for (uint i = THREAD; i < width; i += GROUP) {
    float k = InFloats(projected).at[key + i], q = Floats(residual).at[stream + i], v = InFloats(projected).at[value + i];
    sums += vec4(k * k, q * q, v * v, k * InFloats(keyNorm).at[first + i] * q * InFloats(queryNorm).at[first + i]);
  }
  sums = vec4(mean(sums.x), mean(sums.y), mean(sums.z), mean(sums.w));
  float agreement = sums.w * sqrt(float(width)) * inversesqrt(sums.x + keyEpsilon) * inversesqrt(sums.y + queryEpsilon);
  float gate = sigmoid(sign(agreement) * sqrt(max(abs(agreement), LEAST_AGREEMENT)));
  float scale = inversesqrt(gate * gate * sums.z + convEpsilon);
  for (uint i = THREAD; i < width; i += GROUP) {
    float gated = gate * InFloats(projected).at[value + i];
    Floats(residual).at[stream + i] += gated;
    Floats(normed).at[stream + i] = gated * InFloats(convNorm).at[first + i] * scale;
  }
}
