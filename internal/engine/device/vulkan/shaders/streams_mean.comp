#version 460
// Takes the mean of the gated streams.

#include "common.glsl"
#include "output.glsl"

layout(constant_id = 1) const uint STREAMS = 1;

layout(push_constant) uniform Arguments {
  Output dst;
  Address logits, normed;
};

vec4 value(uint row, uint col) {
  vec4 sum = vec4(0);
  UNROLLED for (uint stream = 0; stream < STREAMS; stream++) {
    uint at = (row * STREAMS + stream) * dst.cols + col;
    sum += sigmoid(load(logits, at)) * load(normed, at);
  }
  return sum / STREAMS;
}

#include "map.glsl"
