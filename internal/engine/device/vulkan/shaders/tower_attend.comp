#version 460
// Attends to all of a picture's patches in float32, a tile at a time, with a running softmax. A workgroup takes one head
// of 64 rows, and a quad two of those rows. Each of its threads scores a quarter of the tile, and sums every fourth
// column of the values.

#include "common.glsl"
#include "patches.glsl"

layout(push_constant) uniform Arguments {
  Patches cache;
  Address dst, queries;
  uint rows;
};

const uint FOURS = WIDTH / 4;

shared vec4 tile[FOURS * TILE];

void fill(Address from) {
  barrier();
  ROLLED for (uint i = THREAD; i < FOURS * TILE; i += GROUP) tile[i] = InFloats4(from).at[i];
  barrier();
}

void main() {
  uint head = gl_WorkGroupID.y, lane = THREAD % 4;
  uvec2 row = uvec2(0, 1) + (gl_WorkGroupID.x * GROUP + THREAD) / 4 * 2;
  uvec2 start = (min(row, rows - 1) * cache.heads + head) * FOURS;
  // Each vec2 is for the two rows.
  vec2 sums[FOURS], top = vec2(LOWEST), total = vec2(0);
  UNROLLED for (uint n = 0; n < FOURS; n++) sums[n] = vec2(0);

  ROLLED for (uint first = 0; first < cache.count; first += TILE) {
    Address keys = tileOf(cache, head, first / TILE);
    fill(keys);
    vec2 scores[8];
    UNROLLED for (uint i = 0; i < 8; i++) scores[i] = vec2(0);
    ROLLED for (uint n = 0; n < FOURS; n++) {
      mat2x4 query = mat2x4(InFloats4(queries).at[start.x + n], InFloats4(queries).at[start.y + n]);
      UNROLLED for (uint i = 0; i < 8; i++) scores[i] += tile[n * TILE + 4 * i + lane] * query;
    }

    vec2 newTop = top;
    UNROLLED for (uint i = 0; i < 8; i++) {
      scores[i] = first + 8 * lane + i < cache.count ? scores[i] * inversesqrt(float(WIDTH)) : vec2(LOWEST);
      newTop = max(newTop, scores[i]);
    }
    newTop = vec2(quadMax(newTop.x), quadMax(newTop.y));
    vec2 factor = exp(top - newTop);
    top = newTop;
    total *= factor;
    UNROLLED for (uint i = 0; i < 8; i++) total += scores[i] = exp(scores[i] - top);
    UNROLLED for (uint n = 0; n < FOURS; n++) sums[n] *= factor;

    fill(keys + 4 * TILE * WIDTH);
    ROLLED for (uint other = 0; other < 4; other++) {
      UNROLLED for (uint i = 0; i < 8; i += 4) {
        mat4x2 weights;
        UNROLLED for (uint k = 0; k < 4; k++) {
          weights[k] = vec2(subgroupShuffleXor(scores[i + k].x, other), subgroupShuffleXor(scores[i + k].y, other));
        }
        UNROLLED for (uint n = 0; n < FOURS; n++) sums[n] += weights * tile[(4 * n + lane) * (TILE / 4) + 2 * (lane ^ other) + i / 4];
      }
    }
  }

  vec2 scale = 1 / vec2(quadSum(total.x), quadSum(total.y));
  UNROLLED for (uint r = 0; r < 2; r++) {
    if (row[r] >= rows) break;
    UNROLLED for (uint n = 0; n < FOURS; n++) Floats(dst).at[4 * (start[r] + n) + lane] = sums[n][r] * scale[r];
  }
}
