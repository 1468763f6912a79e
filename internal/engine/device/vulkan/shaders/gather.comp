#version 460
// Copies the rows that are listed, or all of them.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address x, list;
};

vec4 value(uint row, uint col) {
  return load(x, (list == 0 ? row : InWords(list).at[row]) * dst.cols + col);
}

#include "map.glsl"
