#version 460
// Merges each head's partial results and gates it, and keeps the indexer's last keys.

#include "common.glsl"
#include "output.glsl"
#include "spans.glsl"
#include "attention.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address partials, x;
  uint splits, unused;
  Ring keys;
};

// The loads of so many splits are started together.
const uint IN_FLIGHT = 4;

void main() {
  uint index = (FOLDED_GROUP * GROUP + THREAD) * OWN, own = min(index, dst.total - OWN), head = own / WIDTH, col = own % WIDTH;
  float top = -1e30, total = 0, values[OWN];
  mat2x4 sum = mat2x4(0);
  for (uint first = 0; first < splits; first += IN_FLIGHT) {
    UNROLLED for (uint k = 0; k < IN_FLIGHT; k++) {
      uint at = (head * splits + min(first + k, splits - 1)) * PARTIAL_COLS;
      vec2 weighed = InFloats2(partials).at[(at + WIDTH) / 2];
      mat2x4 part = mat2x4(InFloats4(partials).at[(at + col) / 4], InFloats4(partials).at[(at + col) / 4 + 1]);
      float newTop = max(top, weighed.x), kept = exp(top - newTop), factor = first + k < splits ? exp(weighed.x - newTop) : 0;
      total = kept * total + factor * weighed.y;
      sum = kept * sum + factor * part;
      top = newTop;
    }
  }
  UNROLLED for (uint i = 0; i < OWN; i++) {
    values[i] = sum[i / 4][i % 4] / total;
    if (GATED) values[i] *= sigmoid(InFloats(x).at[head / HEADS * INPUT_COLS + head % HEADS * QUERY_STEP + WIDTH + col + i]);
  }
  emit(dst, index, index == own ? OWN : 0, values);
  if (INDEX_HEADS > 0) remember(keys, false);
}
