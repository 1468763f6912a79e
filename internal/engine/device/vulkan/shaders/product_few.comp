#version 460
// Multiplies a few tokens, at the speed of memory: a team of lanes threads reads each row side by side, once.

#include "common.glsl"
#include "team.glsl"
#include "weights.glsl"
#include "product.glsl"

// A thread has only a few weights, and would spend as long on finding them. So a large matrix has a pipeline for its
// own shape, and small ones share that with no COLS.
layout(constant_id = 6) const uint COLS = 0;
layout(constant_id = 7) const uint LANES = 1;
layout(constant_id = 8) const uint DIVISOR = 1;
layout(constant_id = 9) const bool HAS_TILES = true;
layout(constant_id = 10) const bool HAS_ORDER = true;

// A thread takes STEP weights at a time. If all take as many steps, the loop needs no check.
const uint STEP = QUANTISED ? 32 : COLS == 0 ? 4 : COLS % 8 == 0 ? 8 : 4;
const bool EVEN = COLS == 0 ? false : COLS % (STEP * (LANES == 0 ? 1 : LANES)) == 0;

void main() {
  if (COLS > 0) {
    cols = COLS;
    lanes = LANES;
    divisor = DIVISOR;
    if (!HAS_TILES) tiles = 0;
    if (!HAS_ORDER) order = 0;
  }
  if (!locate(GROUP / lanes)) return;
  uint row = THREAD / lanes, lane = THREAD % lanes;
  Address weights = weightRow(row), inputs[TOKENS];
  float sums[TOKENS];
  UNROLLED for (uint t = 0; t < TOKENS; t++) {
    inputs[t] = inputRow(t);
    sums[t] = 0;
  }
  for (uint first = 0; STEP * (first + (EVEN ? 0 : lane)) < cols; first += lanes) {
    uint i = first + lane;
    if (QUANTISED) {
      Planes w = weightRun(weights, i);
      UNROLLED for (uint t = 0; t < TOKENS; t++) sums[t] += dotRuns(w, inputRun(inputs[t], i));
    } else if (STEP == 8) {
      mat2x4 w = eightAt(weights, i);
      UNROLLED for (uint t = 0; t < TOKENS; t++) {
        sums[t] += dot(w[0], InFloats4(inputs[t]).at[2 * i]) + dot(w[1], InFloats4(inputs[t]).at[2 * i + 1]);
      }
    } else {
      vec4 w = fourWeights(weights, i);
      UNROLLED for (uint t = 0; t < TOKENS; t++) sums[t] += dot(w, fourInputs(inputs[t], i));
    }
  }
  UNROLLED for (uint t = 0; t < TOKENS; t++) {
    float sum = teamSum(sums[t], lanes);
    if (lane == 0 && wanted(row, t)) Floats(dst).at[outputRow(t) + row] = sum;
  }
}
