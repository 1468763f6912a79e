#version 460
// Adds y to each stream of the residual, times the stream's gate if there are any.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address y, gates;
  uint width;
};

vec4 value(uint row, uint col) {
  float gate = gates == 0 ? 1 : InFloats(gates).at[row * (dst.cols / width) + col / width];
  return reload(dst.floats, row * dst.cols + col) + gate * load(y, row * width + col % width);
}

#include "map.glsl"
