#version 460
// Takes the mean of the gated streams.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address logits, normed;
  uint streams;
};

float value(uint row, uint col) {
  float sum = 0;
  for (uint stream = 0; stream < streams; stream++) {
    uint at = (row * streams + stream) * dst.cols + col;
    sum += sigmoid(Floats(logits).at[at]) * Floats(normed).at[at];
  }
  return sum / streams;
}

#include "map.glsl"
