#version 460
// Makes the hidden values of a gated read, and the gates whose logits follow them in x.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address x, gates;
  uint xCols, streams;
};

float value(uint row, uint col) {
  for (uint stream = col; dst.cols + stream < xCols; stream += dst.cols) {
    Floats(gates).at[row * streams + stream] = 2 * sigmoid(InFloats(x).at[row * xCols + dst.cols + stream] / streams);
  }
  return silu(InFloats(x).at[row * xCols + col] / streams);
}

#include "map.glsl"
