#version 460
// Puts a row's embedding before each of its streams.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address embedding, hidden;
  uint streams;
};

vec4 value(uint row, uint col) {
  uint width = dst.cols / 2;
  return col < width ? load(embedding, row / streams * width + col) : load(hidden, row * width + col - width);
}

#include "map.glsl"
