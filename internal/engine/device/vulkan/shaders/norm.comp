#version 460
// Norms x. With ADDS it first does what add.comp does, each stream being one group, and with USED before that what
// combine.comp does to make y.

#include "common.glsl"
#include "output.glsl"
#include "team.glsl"
#include "norm.glsl"
#include "mixture.glsl"

layout(constant_id = 3) const uint STREAMS = 1;
layout(constant_id = 4) const bool ADDS = false;

layout(push_constant) uniform Arguments {
  Output dst;
  Address x, weights, y, gates;
  float epsilon;
  Mixture mixture;
};

vec4 factor(uint group, uint col) { return load(weights, group % STREAMS * WIDTH + col); }

void main() {
  uint group = groupOf(dst), row = group / STREAMS;
  vec4 pieces[PIECES];
  UNROLLED for (uint n = 0; n < PIECES; n++) pieces[n] = reload(x, group * WIDTH + colOf(n));
  if (ADDS) {
    float gate = InFloats(gates == 0 ? weights : gates).at[gates == 0 ? 0 : group];
    vec4 added[PIECES];
    UNROLLED for (uint n = 0; n < PIECES; n++) {
      added[n] = USED > 0 ? combined(mixture, WIDTH, row, colOf(n)) : load(y, row * WIDTH + colOf(n));
      pieces[n] += (gates == 0 ? 1 : gate) * added[n];
    }
    UNROLLED for (uint n = 0; n < PIECES; n++) {
      if (inside(dst, n)) store(x, group * WIDTH + colOf(n), pieces[n]);
      if (inside(dst, n) && USED > 0 && group % STREAMS == 0) store(y, row * WIDTH + colOf(n), added[n]);
    }
  }
  normalise(dst, epsilon, pieces);
}
