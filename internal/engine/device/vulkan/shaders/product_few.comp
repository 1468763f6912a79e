#version 460
// Multiplies a few tokens, at the speed of memory: a team of lanes threads reads each row side by side, once.

#include "common.glsl"
#include "team.glsl"
#include "weights.glsl"
#include "product.glsl"

void main() {
  if (!locate(GROUP / lanes)) return;
  uint row = THREAD / lanes, lane = THREAD % lanes;
  Address weights = weightRow(row), inputs[TOKENS];
  float sums[TOKENS];
  UNROLLED for (uint t = 0; t < TOKENS; t++) {
    inputs[t] = inputRow(t);
    sums[t] = 0;
  }
  if (QUANTISED) {
    for (uint run = lane; run < cols / 32; run += lanes) {
      Planes w = weightRun(weights, run);
      UNROLLED for (uint t = 0; t < TOKENS; t++) sums[t] += dotRuns(w, inputRun(inputs[t], run));
    }
  } else {
    for (uint i = lane; 4 * i < cols; i += lanes) {
      vec4 w = fourWeights(weights, i);
      UNROLLED for (uint t = 0; t < TOKENS; t++) sums[t] += dot(w, fourInputs(inputs[t], i));
    }
  }
  UNROLLED for (uint t = 0; t < TOKENS; t++) {
    float sum = teamSum(sums[t], lanes);
    if (lane == 0 && wanted(row, t)) Floats(dst).at[outputRow(t) + row] = sum;
  }
}
