#version 460
// Attends, with a running softmax. A workgroup takes some heads of one key head, which share its reads of the cache, over
// its share of one row's positions: a decode step is split along x so that it fills the GPU.

#include "common.glsl"
#include "spans.glsl"
#include "attention.glsl"

layout(constant_id = 10) const uint TOGETHER = 1; // heads, at most TILE

layout(push_constant) uniform Arguments {
  Cache cache;
  Address queries, chosen, partials;
  uint firstRow;
};

const uint TILE = GROUP / 4, OWN = (WIDTH + 2 * GROUP - 1) / (2 * GROUP);
// With many heads, arithmetic hides the wait for a value, and registers are short.
const uint IN_FLIGHT = TOGETHER <= 4 ? 8 : 2;
const float LOWEST = -1e30;

shared vec4 query[TOGETHER * WIDTH / 4];
shared float weights[TOGETHER][TILE + 1], rescale[TOGETHER];
shared Address values[TILE];

// A quad scores one position for all heads.
void score(Address key, bool real) {
  float products[TOGETHER];
  UNROLLED for (uint h = 0; h < TOGETHER; h++) products[h] = 0;
  ROLLED for (uint col = THREAD % 4 * 8; col < WIDTH; col += 32) {
    mat2x4 k = cachedEight(CACHE, key, col);
    UNROLLED for (uint h = 0; h < TOGETHER; h++) products[h] += dot(k[0], query[(h * WIDTH + col) / 4]) + dot(k[1], query[(h * WIDTH + col) / 4 + 1]);
  }
  UNROLLED for (uint h = 0; h < TOGETHER; h++) {
    float sum = quadSum(products[h]);
    if (THREAD % 4 == 0) weights[h][THREAD / 4] = real ? sum : LOWEST;
  }
  if (THREAD % 4 == 0) values[THREAD / 4] = key + VALUE_OFFSET;
}

// A quad turns one head's scores into weights.
void weigh(inout float top, inout float total) {
  uint h = THREAD / 4;
  float newTop = top, sum = 0;
  if (h < TOGETHER) {
    for (uint i = THREAD % 4; i < TILE; i += 4) newTop = max(newTop, weights[h][i]);
  }
  newTop = quadMax(newTop);
  float factor = exp(top - newTop);
  if (h < TOGETHER) {
    for (uint i = THREAD % 4; i < TILE; i += 4) sum += weights[h][i] = exp(weights[h][i] - newTop);
    if (THREAD % 4 == 0) rescale[h] = factor;
  }
  total = total * factor + quadSum(sum);
  top = newTop;
}

void main() {
  uint row = firstRow + gl_WorkGroupID.z, firstHead = gl_WorkGroupID.y * TOGETHER, splits = gl_NumWorkGroups.x;
  Span span = spanOf(cache.spans, row);
  uint own = positionOf(span, row), count = visibleCount(own), keyOffset = firstHead / (HEADS / KEY_HEADS) * 2 * VALUE_OFFSET;
  for (uint i = THREAD; i < TOGETHER * WIDTH / 4; i += GROUP) query[i] = InFloats4(queries).at[(row * HEADS + firstHead) * WIDTH / 4 + i];

  // A thread sums pairs of columns for all heads.
  vec2 sums[OWN * TOGETHER];
  UNROLLED for (uint n = 0; n < OWN * TOGETHER; n++) sums[n] = vec2(0);
  float top = LOWEST, total = 0;
  for (uint first = gl_WorkGroupID.x * TILE; first < count; first += splits * TILE) {
    barrier();
    uint i = first + THREAD / 4;
    score(findKey(cache, span, visible(chosen, row, own, min(i, count - 1))) + keyOffset, i < count);
    barrier();
    weigh(top, total);
    barrier();
    UNROLLED for (uint n = 0; n < OWN; n++) {
      uint col = 2 * (n * GROUP + THREAD);
      if (col >= WIDTH) continue;
      UNROLLED for (uint h = 0; h < TOGETHER; h++) sums[n * TOGETHER + h] *= rescale[h];
      // Positions past the end repeat the last with a weight of 0, so several loads can be in flight.
      ROLLED for (uint p = 0; p < min(TILE, count - first); p += IN_FLIGHT) {
        vec2 value[IN_FLIGHT];
        UNROLLED for (uint k = 0; k < IN_FLIGHT; k++) value[k] = cachedTwo(values[p + k], col);
        UNROLLED for (uint k = 0; k < IN_FLIGHT; k++) {
          UNROLLED for (uint h = 0; h < TOGETHER; h++) sums[n * TOGETHER + h] += weights[h][p + k] * value[k];
        }
      }
    }
  }

  uint partial = ((row * HEADS + firstHead) * splits + gl_WorkGroupID.x) * PARTIAL_COLS, headStep = splits * PARTIAL_COLS;
  UNROLLED for (uint n = 0; n < OWN * TOGETHER; n++) {
    uint col = 2 * (n / TOGETHER * GROUP + THREAD);
    if (col < WIDTH) Floats2(partials).at[(partial + n % TOGETHER * headStep + col) / 2] = sums[n];
  }
  if (THREAD % 4 == 0 && THREAD / 4 < TOGETHER) Floats2(partials).at[(partial + THREAD / 4 * headStep + WIDTH) / 2] = vec2(top, total);
}
