#version 460
// Gives each row the one at the position before it.

#include "common.glsl"
#include "output.glsl"
#include "spans.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Ring last;
};

float value(uint row, uint col) {
  return recall(last, spanOf(last.spans, row), row, 1, col);
}

#include "map.glsl"
