#version 460
// Does the part of DeltaNet that needs no matrix, for all rows at once. A subgroup takes one head of one row.

#include "common.glsl"
#include "spans.glsl"
#include "delta.glsl"

layout(constant_id = 4) const uint TAPS = 1;

layout(push_constant) uniform Arguments {
  Ring history;
  Address prepared, taps, decayScale, decayBias;
};

const uint OWN = (WIDTH + SUBGROUP - 1) / SUBGROUP;
// Guards the division that gives queries and keys unit length.
const float UNIT_EPSILON = 1e-6;

// GPUs take logarithms near 1 coarsely, so small results come from the series.
float softplus(float x) {
  float e = exp(-abs(x));
  return max(x, 0) + (e < 0.03 ? e * (1 - e * (0.5 - e * (1.0 / 3 - e / 4))) : log(1 + e));
}

void main() {
  uint head = gl_WorkGroupID.x * SUBGROUPS + gl_SubgroupID, row = gl_WorkGroupID.y;
  if (head >= 2 * KEY_HEADS + VALUE_HEADS) return;
  Span span = spanOf(history.spans, row);
  float values[OWN], squares = 0;
  for (uint n = 0; n < OWN; n++) {
    uint i = n * SUBGROUP + LANE;
    float value = convolve(history, span, row, head * WIDTH + min(i, WIDTH - 1), taps, TAPS, 1);
    values[n] = i < WIDTH ? value : 0;
    squares += values[n] * values[n];
  }
  squares = subgroupAdd(squares) + UNIT_EPSILON;
  float scale = head < 2 * KEY_HEADS ? inversesqrt(head < KEY_HEADS ? squares * WIDTH : squares) : 1;
  for (uint n = 0; n < OWN; n++) {
    uint i = n * SUBGROUP + LANE;
    if (i < WIDTH) Floats(prepared).at[row * PREPARED_COLS + head * WIDTH + i] = values[n] * scale;
  }
  if (head >= 2 * KEY_HEADS && LANE == 0) {
    uint h = head - 2 * KEY_HEADS, rate = row * history.sourceCols + CHANNELS + VALUE_HEADS * WIDTH + h;
    uint at = row * PREPARED_COLS + CHANNELS + 2 * h;
    float decay = InFloats(history.source).at[rate + VALUE_HEADS] + InFloats(decayBias).at[h];
    Floats(prepared).at[at] = exp(InFloats(decayScale).at[h] * softplus(decay));
    Floats(prepared).at[at + 1] = sigmoid(InFloats(history.source).at[rate]);
  }
}
