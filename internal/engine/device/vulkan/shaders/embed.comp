#version 460
// Gives each stream its token's row, if that is in this part of the table. A thread decodes 32 numbers.

#include "common.glsl"
#include "weights.glsl"

layout(push_constant) uniform Arguments {
  Address dst, tokens, table, codebook;
  uint firstToken, tableRows, cols, streams;
};

void main() {
  uint run = gl_WorkGroupID.x * GROUP + THREAD, row = gl_WorkGroupID.y, token = InWords(tokens).at[row] - firstToken;
  if (32 * run >= cols || token >= tableRows) return;
  Address source = rowAddress(table, token, cols);
  Run r;
  if (QUANTISED) r = unpack(source, run, codebook);
  for (uint stream = 0; stream < streams; stream++) {
    uint first = (row * streams + stream) * cols;
    if (QUANTISED) {
      UNROLLED for (uint w = 0; w < 8; w++) Floats4(dst).at[first / 4 + 8 * run + w] = decode(r, w);
    } else {
      for (uint i = 32 * run; i < min(32 * run + 32, cols); i++) Floats(dst).at[first + i] = floatAt(source, i);
    }
  }
}
