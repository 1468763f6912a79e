#version 460
// Adds up a mixture.

#include "common.glsl"
#include "output.glsl"
#include "mixture.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Mixture mixture;
};

vec4 value(uint row, uint col) { return combined(mixture, dst.cols, row, col); }

#include "map.glsl"
