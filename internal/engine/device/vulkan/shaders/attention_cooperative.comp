#version 460
// Attends as attention_mix.comp does, on the GPU's matrix units. For each tile of 64 positions, the scores are the keys
// times the queries, and the output grows by the transposed values times the weights. Heads go along N.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"
#include "spans.glsl"
#include "attention.glsl"
#include "cooperative.glsl"

layout(constant_id = 10) const uint TOGETHER = 1; // heads, at most PADDED
layout(constant_id = 11) const uint M = 16;
layout(constant_id = 12) const uint N = 16;
layout(constant_id = 13) const uint K = 16;

layout(push_constant) uniform Arguments {
  Cache cache;
  Address queries, chosen, partials;
  uint firstRow;
};

// Eight threads look after each head.
const uint PADDED = GROUP / 8, SLICES = (WIDTH + DEPTH - 1) / DEPTH;
const uint FRAGMENTS = ROWS / M * (PADDED / N) / SUBGROUPS; // of each subgroup
const uint QUERY_STRIDE = SLICES * DEPTH / 8 + 1, RESULT_STRIDE = ROWS + 4;
const float LOWEST = -1e30;
// Weights are this much too large, and so is their total. Otherwise the many small ones would be subnormal.
const float GAIN = 16384;

shared uvec4 query[PADDED * QUERY_STRIDE], slice[ROWS * STRIDE], weights[PADDED * STRIDE];
shared float results[PADDED * RESULT_STRIDE], rescale[PADDED * M];

uint fragmentRow(uint f) { return (gl_SubgroupID * FRAGMENTS + f) / (PADDED / N) * M; }
uint fragmentHead(uint f) { return (gl_SubgroupID * FRAGMENTS + f) % (PADDED / N) * N; }

uvec4 saturated(mat2x4 v) { return eightHalves(clamp(v[0], -LARGEST_HALF, LARGEST_HALF), clamp(v[1], -LARGEST_HALF, LARGEST_HALF)); }

// fill gives the slice some columns of each position's key or value. Those past the head's end repeat its last.
void fill(Address row, uint firstCol) {
  uvec4 loaded[4];
  UNROLLED for (uint i = 0; i < 4; i++) {
    uint col = min(firstCol + 16 * i + THREAD % 2 * 8, WIDTH - 8);
    loaded[i] = CACHE == F16 ? InWords4(row).at[col / 8] : saturated(cachedEight(CACHE, row, col));
  }
  barrier();
  UNROLLED for (uint i = 0; i < 4; i++) slice[THREAD / 2 * STRIDE + 2 * i + THREAD % 2] = loaded[i];
  barrier();
}

void score(Address key) {
  Sums scores[FRAGMENTS];
  UNROLLED for (uint f = 0; f < FRAGMENTS; f++) scores[f] = Sums(0);
  ROLLED for (uint col = 0; col < WIDTH; col += DEPTH) {
    fill(key, col);
    ROLLED for (uint k = 0; k < DEPTH; k += K) {
      UNROLLED for (uint f = 0; f < FRAGMENTS; f++) {
        Left a;
        Right b;
        coopMatLoad(a, slice, fragmentRow(f) * STRIDE + k / 8, STRIDE, BY_ROWS);
        coopMatLoad(b, query, fragmentHead(f) * QUERY_STRIDE + (col + k) / 8, QUERY_STRIDE, BY_COLUMNS);
        scores[f] = coopMatMulAdd(a, b, scores[f]);
      }
    }
  }
  UNROLLED for (uint f = 0; f < FRAGMENTS; f++) {
    coopMatStore(scores[f], results, fragmentHead(f) * RESULT_STRIDE + fragmentRow(f), RESULT_STRIDE, BY_COLUMNS);
  }
  barrier();
}

// ownResults is this thread's eight of its head's.
mat2x4 ownResults() {
  mat2x4 v;
  UNROLLED for (uint i = 0; i < 8; i++) v[i / 4][i % 4] = results[THREAD / 8 * RESULT_STRIDE + THREAD % 8 * 8 + i];
  return v;
}

// weigh turns the first count scores into weights. Total is this thread's part of its head's.
void weigh(uint count, inout float top, inout float total) {
  mat2x4 v = ownResults();
  float newTop = top;
  UNROLLED for (uint i = 0; i < 8; i++) {
    if (THREAD % 8 * 8 + i >= count) v[i / 4][i % 4] = LOWEST;
    newTop = max(newTop, v[i / 4][i % 4]);
  }
  newTop = quadMax(max(newTop, subgroupShuffleXor(newTop, 4)));
  vec4 low = GAIN * exp(v[0] - newTop), high = GAIN * exp(v[1] - newTop);
  weights[THREAD / 8 * STRIDE + THREAD % 8] = eightHalves(low, high);
  float factor = exp(top - newTop);
  UNROLLED for (uint i = 0; i < M; i += 8) rescale[THREAD / 8 * M + THREAD % 8 + i] = factor;
  total = total * factor + dot(low + high, vec4(1));
  top = newTop;
}

void main() {
  uint row = firstRow + gl_WorkGroupID.z, firstHead = gl_WorkGroupID.y * TOGETHER, splits = gl_NumWorkGroups.x;
  Span span = spanOf(cache.spans, row);
  uint own = positionOf(span, row), count = visibleCount(own), keyOffset = firstHead / (HEADS / KEY_HEADS) * 2 * VALUE_OFFSET;
  uint head = row * HEADS + firstHead + min(THREAD / 8, TOGETHER - 1);
  for (uint eight = THREAD % 8; eight < SLICES * DEPTH / 8; eight += 8) {
    uint at = (head * WIDTH + min(8 * eight, WIDTH - 8)) / 4;
    uvec4 q = saturated(mat2x4(InFloats4(queries).at[at], InFloats4(queries).at[at + 1]));
    query[THREAD / 8 * QUERY_STRIDE + eight] = 8 * eight < WIDTH ? q : uvec4(0);
  }

  Sums sums[SLICES * FRAGMENTS];
  UNROLLED for (uint n = 0; n < SLICES * FRAGMENTS; n++) sums[n] = Sums(0);
  float top = LOWEST, total = 0;
  ROLLED for (uint first = gl_WorkGroupID.x * ROWS; first < count; first += splits * ROWS) {
    Address key = findKey(cache, span, visible(chosen, row, own, min(first + THREAD / 2, count - 1))) + keyOffset;
    score(key);
    weigh(count - first, top, total);
    UNROLLED for (uint s = 0; s < SLICES; s++) {
      fill(key + VALUE_OFFSET, s * DEPTH);
      UNROLLED for (uint f = 0; f < FRAGMENTS; f++) {
        Sums factors;
        coopMatLoad(factors, rescale, fragmentHead(f) * M, M, BY_COLUMNS);
        Sums sum = sums[s * FRAGMENTS + f] * factors;
        ROLLED for (uint k = 0; k < ROWS; k += K) {
          Left a;
          Right b;
          coopMatLoad(a, slice, k * STRIDE + fragmentRow(f) / 8, STRIDE, BY_COLUMNS);
          coopMatLoad(b, weights, fragmentHead(f) * STRIDE + k / 8, STRIDE, BY_COLUMNS);
          sum = coopMatMulAdd(a, b, sum);
        }
        sums[s * FRAGMENTS + f] = sum;
      }
    }
  }

  uint partial = (head * splits + gl_WorkGroupID.x) * PARTIAL_COLS;
  UNROLLED for (uint s = 0; s < SLICES; s++) {
    barrier();
    UNROLLED for (uint f = 0; f < FRAGMENTS; f++) {
      coopMatStore(sums[s * FRAGMENTS + f], results, fragmentHead(f) * RESULT_STRIDE + fragmentRow(f), RESULT_STRIDE, BY_COLUMNS);
    }
    barrier();
    mat2x4 v = ownResults();
    uint col = s * DEPTH + THREAD % 8 * 8;
    if (THREAD / 8 < TOGETHER && col < WIDTH) {
      Floats4(partials).at[(partial + col) / 4] = v[0];
      Floats4(partials).at[(partial + col) / 4 + 1] = v[1];
    }
  }
  total = quadSum(total + subgroupShuffleXor(total, 4));
  if (THREAD % 8 == 0 && THREAD / 8 < TOGETHER) Floats2(partials).at[(partial + WIDTH) / 2] = vec2(top, total);
}
