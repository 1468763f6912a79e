#version 460
// Multiplies the silu of each row's first half by its second.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address x;
};

vec4 value(uint row, uint col) {
  uint at = 2 * row * dst.cols + col;
  return silu(load(x, at)) * load(x, at + dst.cols);
}

#include "map.glsl"
