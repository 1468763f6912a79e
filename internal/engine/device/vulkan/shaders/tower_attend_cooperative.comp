#version 460
// Attends as tower_attend.comp does, on the GPU's matrix units. Rows go along M. The queries and the sums stay in
// registers, and the scores pass through shared memory, where two threads turn each row's into weights.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"
#include "patches.glsl"
#include "cooperative.glsl"

layout(constant_id = 3) const uint M = 16;
layout(constant_id = 4) const uint N = 16;
layout(constant_id = 5) const uint K = 16;

layout(push_constant) uniform Arguments {
  Patches cache;
  Address dst, queries;
  uint rows;
};

// Fragments are dealt to the subgroups down the rows first, so that a subgroup's all lie in the same OWN_BANDS bands of
// M rows. It has SCORES fragments of the scores, and up to SUMS of the output.
const uint BANDS = ROWS / M, OWN_BANDS = (BANDS + SUBGROUPS - 1) / SUBGROUPS;
const uint SCORES = BANDS * (TILE / N) / SUBGROUPS, SUMS = (BANDS * (PADDED / N) + SUBGROUPS - 1) / SUBGROUPS;
const uint STEPS = PADDED / K;
// These are in uvec4s, of eight numbers. A row of a head, or of a tile, has one of padding.
const uint EIGHTS = PADDED / 8, HEAD_STRIDE = EIGHTS + 1, TILE_STRIDE = TILE / 8 + 1, VALUES = TILE * HEAD_STRIDE;
const uint RESULT_STRIDE = ROWS + 4;
// Weights are this much too large, and so is their total. Otherwise the many small ones would be subnormal.
const float GAIN = 16384;

// At the start this has the queries, which are as large as two tiles of keys.
shared uvec4 tile[VALUES + PADDED * TILE_STRIDE + TILE], weights[ROWS * TILE_STRIDE];
// By column, these are the scores; then what to multiply the sums by; and at the end some of the output.
shared float results[TILE * RESULT_STRIDE];

uint fragmentRow(uint f) { return (f * SUBGROUPS + gl_SubgroupID) % BANDS * M; }
uint fragmentCol(uint f) { return (f * SUBGROUPS + gl_SubgroupID) / BANDS * N; }

// ownCol is the i-th of the sixteen columns of results that a thread has in its row.
uint ownCol(uint i) { return i / 8 * 16 + THREAD % 2 * 8 + i % 8; }

void fillWithQueries(uint start) {
  for (uint eight = THREAD % 2; eight < EIGHTS; eight += 2) {
    mat2x4 q;
    UNROLLED for (uint i = 0; i < 2; i++) {
      uint col = 8 * eight + 4 * i;
      vec4 scaled = InFloats4(queries).at[(start + min(col, WIDTH - 4)) / 4] * inversesqrt(float(WIDTH));
      q[i] = col < WIDTH ? clamp(scaled, -LARGEST_HALF, LARGEST_HALF) : vec4(0);
    }
    tile[THREAD / 2 * HEAD_STRIDE + eight] = eightHalves(q[0], q[1]);
  }
  barrier();
}

void fill(Address from) {
  barrier();
  ROLLED for (uint i = THREAD; i < TILE * EIGHTS; i += GROUP) {
    tile[i / EIGHTS * HEAD_STRIDE + i % EIGHTS] = InWords4(from).at[i];
    tile[VALUES + i / (TILE / 8) * TILE_STRIDE + i % (TILE / 8)] = InWords4(from).at[TILE * EIGHTS + i];
  }
  barrier();
}

// weigh turns the first count scores into weights. Total is this thread's part of its row's.
void weigh(uint count, inout float top, inout float total) {
  barrier();
  mat4 v;
  float newTop = top;
  UNROLLED for (uint i = 0; i < 16; i++) {
    float score = results[ownCol(i) * RESULT_STRIDE + THREAD / 2];
    v[i / 4][i % 4] = ownCol(i) < count ? score : LOWEST;
    newTop = max(newTop, v[i / 4][i % 4]);
  }
  newTop = max(newTop, subgroupShuffleXor(newTop, 1));
  float factor = exp(top - newTop);
  top = newTop;
  UNROLLED for (uint i = 0; i < 4; i++) v[i] = GAIN * exp(v[i] - top);
  total = total * factor + dot(v[0] + v[1] + v[2] + v[3], vec4(1));
  UNROLLED for (uint i = 0; i < 2; i++) weights[THREAD / 2 * TILE_STRIDE + ownCol(8 * i) / 8] = eightHalves(v[2 * i], v[2 * i + 1]);
  UNROLLED for (uint i = 0; i < 8; i++) results[ownCol(i) * RESULT_STRIDE + THREAD / 2] = factor;
  barrier();
}

void main() {
  uint head = gl_WorkGroupID.y, row = gl_WorkGroupID.x * ROWS + THREAD / 2;
  uint start = (min(row, rows - 1) * cache.heads + head) * WIDTH;
  fillWithQueries(start);
  Left query[OWN_BANDS * STEPS];
  UNROLLED for (uint n = 0; n < OWN_BANDS * STEPS; n++) {
    coopMatLoad(query[n], tile, fragmentRow(n / STEPS) * HEAD_STRIDE + n % STEPS * K / 8, HEAD_STRIDE, BY_ROWS);
  }
  Sums sums[SUMS];
  UNROLLED for (uint f = 0; f < SUMS; f++) sums[f] = Sums(0);
  float top = LOWEST, total = 0;

  ROLLED for (uint first = 0; first < cache.count; first += TILE) {
    fill(tileOf(cache, head, first / TILE));
    UNROLLED for (uint f = 0; f < SCORES; f++) {
      Sums scores = Sums(0);
      UNROLLED for (uint step = 0; step < STEPS; step++) {
        Right keys;
        coopMatLoad(keys, tile, fragmentCol(f) * HEAD_STRIDE + step * K / 8, HEAD_STRIDE, BY_COLUMNS);
        scores = coopMatMulAdd(query[f % OWN_BANDS * STEPS + step], keys, scores);
      }
      coopMatStore(scores, results, fragmentCol(f) * RESULT_STRIDE + fragmentRow(f), RESULT_STRIDE, BY_COLUMNS);
    }
    weigh(cache.count - first, top, total);
    UNROLLED for (uint band = 0; band < OWN_BANDS; band++) {
      Sums factors;
      coopMatLoad(factors, results, fragmentRow(band), RESULT_STRIDE, BY_COLUMNS);
      UNROLLED for (uint f = band; f < SUMS; f += OWN_BANDS) sums[f] = sums[f] * factors;
      ROLLED for (uint k = 0; k < TILE; k += K) {
        Left a;
        coopMatLoad(a, weights, fragmentRow(band) * TILE_STRIDE + k / 8, TILE_STRIDE, BY_ROWS);
        UNROLLED for (uint f = band; f < SUMS; f += OWN_BANDS) {
          // A fragment past the end repeats the last, and is not stored.
          Right values;
          coopMatLoad(values, tile, VALUES + min(fragmentCol(f), PADDED - N) * TILE_STRIDE + k / 8, TILE_STRIDE, BY_COLUMNS);
          sums[f] = coopMatMulAdd(a, values, sums[f]);
        }
      }
    }
  }

  float scale = 1 / (total + subgroupShuffleXor(total, 1));
  ROLLED for (uint first = 0; first < WIDTH; first += TILE) {
    barrier();
    UNROLLED for (uint f = 0; f < SUMS; f++) {
      if (fragmentCol(f) / TILE == first / TILE) {
        coopMatStore(sums[f], results, fragmentCol(f) % TILE * RESULT_STRIDE + fragmentRow(f), RESULT_STRIDE, BY_COLUMNS);
      }
    }
    barrier();
    ROLLED for (uint i = 0; i < 16; i++) {
      uint col = first + ownCol(i);
      if (row < rows && col < WIDTH) Floats(dst).at[start + col] = scale * results[ownCol(i) * RESULT_STRIDE + THREAD / 2];
    }
  }
}
