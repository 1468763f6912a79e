#version 460
// Adds y to each stream of the residual, times the stream's gate if there are any.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address y, gates;
  uint width;
};

float value(uint row, uint col) {
  float gate = gates == 0 ? 1 : Floats(gates).at[row * (dst.cols / width) + col / width];
  return Floats(dst.floats).at[row * dst.cols + col] + gate * Floats(y).at[row * width + col % width];
}

#include "map.glsl"
