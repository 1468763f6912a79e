#version 460
// Scores the blocks that a row chooses among. A quad takes one block at a time.

#include "common.glsl"
#include "spans.glsl"
#include "attention.glsl"

layout(push_constant) uniform Arguments {
  Address spans, pages, queries, scores;
  uint offset, firstRow, scoreCols;
};

const uint FOURS = INDEX_HEADS * INDEX_WIDTH / 4;
shared vec4 query[FOURS + 1];

void main() {
  uint row = firstRow + gl_WorkGroupID.y;
  Span span = spanOf(spans, row);
  uint count = choices(positionOf(span, row));
  for (uint i = THREAD; i < FOURS; i += GROUP) query[i] = InFloats4(queries).at[row * FOURS + i];
  barrier();
  for (uint first = gl_WorkGroupID.x * GROUP / 4; first < count; first += gl_NumWorkGroups.x * GROUP / 4) {
    uint block = first + THREAD / 4;
    Address key = blockKey(pages, offset, span, min(block, count - 1));
    float products[INDEX_HEADS + 1], score = 0;
    UNROLLED for (uint h = 0; h < INDEX_HEADS; h++) products[h] = 0;
    for (uint col = THREAD % 4 * 8; col < INDEX_WIDTH; col += 32) {
      mat2x4 k = cachedEight(BLOCK_KEY_TYPE, key, col);
      UNROLLED for (uint h = 0; h < INDEX_HEADS; h++) {
        uint at = (h * INDEX_WIDTH + col) / 4;
        products[h] += dot(k[0], query[at]) + dot(k[1], query[at + 1]);
      }
    }
    UNROLLED for (uint h = 0; h < INDEX_HEADS; h++) score += max(quadSum(products[h]), 0);
    if (THREAD % 4 == 0 && block < count) Floats(scores).at[gl_WorkGroupID.y * scoreCols + block] = abs(score);
  }
}
