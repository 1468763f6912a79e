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

void main() {
  uint index = (FOLDED_GROUP * GROUP + THREAD) * OWN, own = min(index, dst.total - OWN), head = own / WIDTH, col = own % WIDTH;
  uint first = head * splits * PARTIAL_COLS, end = first + splits * PARTIAL_COLS;
  float top = -1e30, total = 0, values[OWN];
  for (uint at = first; at < end; at += PARTIAL_COLS) top = max(top, Floats(partials).at[at + WIDTH]);
  mat2x4 sum = mat2x4(0);
  for (uint at = first; at < end; at += PARTIAL_COLS) {
    vec2 weighed = Floats2(partials).at[(at + WIDTH) / 2];
    float factor = exp(weighed.x - top);
    total += factor * weighed.y;
    sum += factor * mat2x4(Floats4(partials).at[(at + col) / 4], Floats4(partials).at[(at + col) / 4 + 1]);
  }
  UNROLLED for (uint i = 0; i < OWN; i++) {
    values[i] = sum[i / 4][i % 4] / total;
    if (GATED) values[i] *= sigmoid(Floats(x).at[head / HEADS * INPUT_COLS + head % HEADS * QUERY_STEP + WIDTH + col + i]);
  }
  emit(dst, index, index == own ? OWN : 0, values);
  if (INDEX_HEADS > 0) remember(keys, false);
}
