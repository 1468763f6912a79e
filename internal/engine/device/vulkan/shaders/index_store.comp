#version 460
// Prepares the indexer's queries, and stores the key of each block that a row completes. A subgroup takes one head of
// one row.

#include "common.glsl"
#include "output.glsl"
#include "spans.glsl"
#include "attention.glsl"
#include "head.glsl"

layout(push_constant) uniform Arguments {
  Ring keys;
  Address x, queries, rotations, blockRotations, queryNorm, keyNorm;
  Address pages, copies; // they differ when pages are in RAM, and block keys have copies in VRAM
  uint offset, copyOffset;
  float queryEpsilon, keyEpsilon;
};

uint h, row;
Span span;

float raw(uint i) {
  if (h < INDEX_HEADS) return InFloats(x).at[row * INPUT_COLS + INDEX_QUERIES + h * INDEX_WIDTH + i];
  float sum = 0;
  for (uint back = 0; back < BLOCK; back++) sum += recall(keys, span, row, back, i);
  return sum / BLOCK;
}

void main() {
  h = gl_WorkGroupID.x * SUBGROUPS + gl_SubgroupID;
  row = gl_WorkGroupID.y;
  span = spanOf(keys.spans, row);
  uint end = positionOf(span, row) + 1;
  if (h > INDEX_HEADS || h == INDEX_HEADS && end % BLOCK != 0) return;
  Head head = Head(INDEX_WIDTH, queryNorm, queryEpsilon, rotations + 8 * row * PAIRS, 1);
  Address dst = queries + 4 * (row * INDEX_HEADS + h) * INDEX_WIDTH, copy = dst;
  if (h == INDEX_HEADS) {
    head = Head(INDEX_WIDTH, keyNorm, keyEpsilon, blockRotations + 8 * row * PAIRS, 1);
    dst = blockKey(pages, offset, span, end / BLOCK - 1);
    copy = blockKey(copies, copyOffset, span, end / BLOCK - 1);
  }
  storeHead(head, h < INDEX_HEADS ? F32 : BLOCK_KEY_TYPE, dst, copy);
}
