#version 460
// Prepares the queries, and writes the keys and values to the cache. A subgroup takes one head of one row.

#include "common.glsl"
#include "output.glsl"
#include "spans.glsl"
#include "attention.glsl"
#include "head.glsl"

layout(push_constant) uniform Arguments {
  Cache cache;
  Address x, queries, rotations, queryNorm, keyNorm;
  float queryEpsilon, keyEpsilon;
};

uint source;

float raw(uint i) { return InFloats(x).at[source + i]; }

void main() {
  uint h = gl_WorkGroupID.x * SUBGROUPS + gl_SubgroupID, row = gl_WorkGroupID.y;
  if (h >= HEADS + 2 * KEY_HEADS) return;
  Head head = Head(WIDTH, queryNorm, queryEpsilon, rotations + 8 * row * PAIRS, inversesqrt(float(WIDTH)));
  Address dst = queries + 4 * (row * HEADS + h) * WIDTH;
  source = row * INPUT_COLS + h * QUERY_STEP;
  if (h >= HEADS) {
    Span span = spanOf(cache.spans, row);
    uint position = positionOf(span, row), n = h - HEADS;
    Page page = pageOf(cache, span, position);
    // A position that was taken back may have left a stale copy in VRAM.
    if (cache.frameCount > 0 && n == 0 && LANE == 0) Words(cache.tags).at[2 * placeOf(cache, page, position)] = 0;
    head = n < KEY_HEADS ? Head(WIDTH, keyNorm, keyEpsilon, head.rotation, 1) : Head(WIDTH, 0, 0, 0, 1);
    dst = inPage(cache, page, position) + (n % KEY_HEADS * 2 + n / KEY_HEADS) * VALUE_OFFSET;
    source = row * INPUT_COLS + KEYS + n * WIDTH;
  }
  storeHead(head, h < HEADS ? F32 : CACHE, dst, dst);
}
