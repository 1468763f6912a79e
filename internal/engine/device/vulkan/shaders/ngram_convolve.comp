#version 460
// Adds the silu of the n-gram layer's convolution to the residual.

#include "common.glsl"
#include "output.glsl"
#include "spans.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Ring history;
  Address taps;
  uint tapCount, dilation;
};

float value(uint row, uint col) {
  return Floats(dst.floats).at[row * dst.cols + col] + convolve(history, spanOf(history.spans, row), row, col, taps, tapCount, dilation);
}

#include "map.glsl"
