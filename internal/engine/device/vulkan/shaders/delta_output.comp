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

vec4 factor(uint head, uint col) {
  vec4 gate = load(gates, head / HEADS * gateCols + head % HEADS * WIDTH + col);
  return load(weights, col) * (SILU ? silu(gate) : sigmoid(gate));
}

void main() {
  vec4 pieces[PIECES];
  UNROLLED for (uint n = 0; n < PIECES; n++) pieces[n] = load(x, groupOf(dst) * WIDTH + colOf(n));
  normalise(dst, epsilon, pieces);
  remember(journal, true);
}
