#version 460
// Norms x. With y, it first does what add.comp does, each stream being one group.

#include "common.glsl"
#include "output.glsl"
#include "team.glsl"
#include "norm.glsl"

layout(constant_id = 3) const uint STREAMS = 1;

layout(push_constant) uniform Arguments {
  Output dst;
  Address x, weights, y, gates;
  float epsilon;
};

float load(uint group, uint i) {
  float value = Floats(x).at[group * WIDTH + i];
  if (y != 0) {
    value += (gates == 0 ? 1 : Floats(gates).at[group]) * Floats(y).at[group / STREAMS * WIDTH + i];
    Floats(x).at[group * WIDTH + i] = value;
  }
  return value;
}

float factor(uint group, uint i) { return Floats(weights).at[group % STREAMS * WIDTH + i]; }

void main() { normalise(dst, epsilon); }
