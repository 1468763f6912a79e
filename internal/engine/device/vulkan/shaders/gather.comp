#version 460
// Copies the rows that are listed, or all of them.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address x, list;
};

float value(uint row, uint col) {
  return Floats(x).at[(list == 0 ? row : Words(list).at[row]) * dst.cols + col];
}

#include "map.glsl"
