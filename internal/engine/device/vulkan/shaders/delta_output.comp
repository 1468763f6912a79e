#version 460
// Norms and gates DeltaNet's heads, and notes the tentative rows in the journal.

#include "common.glsl"
#include "output.glsl"
#include "spans.glsl"
#include "team.glsl"
#include "norm.glsl"

layout(constant_id = 3) const uint HEADS = 1;
layout(constant_id = 4) const bool SILU = false;

layout(push_constant) uniform Arguments {
  Output dst;
  Ring journal;
  Address x, weights, gates;
  uint gateCols;
  float epsilon;
};

float load(uint head, uint i) { return Floats(x).at[head * WIDTH + i]; }

float factor(uint head, uint i) {
  float gate = Floats(gates).at[head / HEADS * gateCols + head % HEADS * WIDTH + i];
  return Floats(weights).at[i] * (SILU ? silu(gate) : sigmoid(gate));
}

void main() {
  normalise(dst, epsilon);
  remember(journal, true);
}
