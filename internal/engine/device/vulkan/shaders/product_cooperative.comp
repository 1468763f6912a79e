#version 460
// Multiplies a tile of 64 rows by TOKENS tokens on the GPU's matrix units. Against quantised weights the input is runs
// of int8, and against F16 or BF16 it is as input_cooperative.comp leaves it.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"
#include "weights.glsl"
#include "product.glsl"
#include "cooperative.glsl"

// M is along the rows, and N along the tokens.
layout(constant_id = 6) const uint M = 16;
layout(constant_id = 7) const uint N = 16;
layout(constant_id = 8) const uint K = 16;

// A subgroup has FRAGMENTS of the result, of which ACROSS share their rows.
const uint FRAGMENTS = ROWS / M * (TOKENS / N) / SUBGROUPS, ACROSS = FRAGMENTS < TOKENS / N ? FRAGMENTS : TOKENS / N;

shared uvec4 weightSlice[ROWS * STRIDE], inputSlice[TOKENS * STRIDE];
shared float results[SUBGROUPS * M * N];
// Each token's place in dst, and what its input was divided by.
shared uint outputs[TOKENS];
shared float factors[TOKENS];

// filled is the tokens of the fragments that have any. The others are not multiplied.
uint filled() { return ceilDiv(places, N) * N; }

// decoded is the i-th eight values of a run.
uvec4 decoded(Planes run, uint i, vec2 scale, vec2 offset) {
  uvec2 codes = i % 2 == 0 ? run[i / 2].xy : run[i / 2].zw;
  return eightHalves(scale[i / 2] * signedBytes(codes.x) + offset[i / 2], scale[i / 2] * signedBytes(codes.y) + offset[i / 2]);
}

void fillFromRuns(Address weights, Address inputs, uint col) {
  uint wantedRun = col / 32 + THREAD % 2, run = min(wantedRun, cols / 32 - 1), at = THREAD / 2 * STRIDE + THREAD % 2 * 4;
  Planes loaded = weightRun(weights, run);
  vec4 w = run == wantedRun ? uintBitsToFloat(loaded[2]) : vec4(0);
  UNROLLED for (uint i = 0; i < 4; i++) weightSlice[at + i] = decoded(loaded, i, w.xy, HAS_OFFSETS ? w.zw : vec2(0));
  if (THREAD / 2 < filled()) {
    loaded = inputRun(inputs, run);
    vec2 scale = vec2(min(uintBitsToFloat(loaded[2].x), LARGEST_HALF / 127));
    UNROLLED for (uint i = 0; i < 4; i++) inputSlice[at + i] = decoded(loaded, i, scale, vec2(0));
  }
}

vec4 widened(uvec2 pairs) { return uintBitsToFloat(uvec4(pairs.x << 16, pairs.x & 0xffff0000u, pairs.y << 16, pairs.y & 0xffff0000u)); }

void fillFromHalves(Address weights, Address inputs, uint col) {
  UNROLLED for (uint i = 0; i < 4; i++) {
    uint own = 2 * i + THREAD % 2, wantedEight = col / 8 + own, eight = min(wantedEight, cols / 8 - 1), at = THREAD / 2 * STRIDE + own;
    uvec4 w = InWords4(weights).at[eight];
    if (TYPE == BF16) w = eightHalves(widened(w.xy), widened(w.zw));
    weightSlice[at] = eight == wantedEight ? w : uvec4(0);
    if (THREAD / 2 < filled()) inputSlice[at] = InWords4(inputs).at[eight];
  }
}

uint fragmentRow(uint f) { return (gl_SubgroupID * FRAGMENTS + f) / (TOKENS / N) * M; }
uint fragmentToken(uint f) { return (gl_SubgroupID * FRAGMENTS + f) % (TOKENS / N) * N; }

void main() {
  if (!locate(ROWS)) return;
  Address weights = weightRow(THREAD / 2);
  Address inputs = QUANTISED ? inputRow(THREAD / 2) : x + Address(choice(THREAD / 2) / divisor) * (2 * cols + 16);
  if (THREAD % 2 == 0 && THREAD < 2 * TOKENS) {
    outputs[THREAD / 2] = outputRow(THREAD / 2);
    if (!QUANTISED) factors[THREAD / 2] = InFloats(inputs).at[cols / 2];
  }
  Sums sums[FRAGMENTS];
  UNROLLED for (uint f = 0; f < FRAGMENTS; f++) sums[f] = Sums(0);
  ROLLED for (uint col = 0; col < cols; col += DEPTH) {
    if (QUANTISED) {
      fillFromRuns(weights, inputs, col);
    } else {
      fillFromHalves(weights, inputs, col);
    }
    barrier();
    ROLLED for (uint k = 0; k < DEPTH; k += K) {
      Left a;
      Right b[ACROSS];
      UNROLLED for (uint f = 0; f < FRAGMENTS; f++) {
        if (f % ACROSS == 0) coopMatLoad(a, weightSlice, fragmentRow(f) * STRIDE + k / 8, STRIDE, BY_ROWS);
        if (f < ACROSS) coopMatLoad(b[f % ACROSS], inputSlice, fragmentToken(f) * STRIDE + k / 8, STRIDE, BY_COLUMNS);
        if (fragmentToken(f) < places) sums[f] = coopMatMulAdd(a, b[f % ACROSS], sums[f]);
      }
    }
    barrier();
  }
  // A tile's tokens are scattered over dst, so the sums pass through shared memory. They are indexed only by constants,
  // which keeps them in registers.
  ROLLED for (uint f = 0; f < FRAGMENTS; f++) {
    UNROLLED for (uint same = 0; same < FRAGMENTS; same++) {
      if (same == f) coopMatStore(sums[same], results, gl_SubgroupID * M * N, M, BY_COLUMNS);
    }
    barrier();
    ROLLED for (uint i = LANE; i < M * N; i += SUBGROUP) {
      uint row = fragmentRow(f) + i % M, token = fragmentToken(f) + i / M;
      float sum = results[gl_SubgroupID * M * N + i];
      if (wanted(row, token)) Floats(dst).at[outputs[token] + row] = QUANTISED ? sum : sum * factors[token];
    }
    barrier();
  }
}
