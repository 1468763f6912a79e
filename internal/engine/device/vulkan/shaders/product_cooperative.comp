#version 460
// Multiplies a tile of 64 quantised rows by TOKENS tokens on the GPU's matrix units. Slices of both are decoded to
// float16 in shared memory, and the sums are float32.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"
#include "weights.glsl"
#include "product.glsl"

// The units' shape, with M along the rows and N along the tokens.
layout(constant_id = 6) const uint M = 16;
layout(constant_id = 7) const uint N = 16;
layout(constant_id = 8) const uint K = 16;

const uint ROWS = 64, DEPTH = 64;
const uint FRAGMENTS = ROWS / M * (TOKENS / N) / SUBGROUPS; // of each subgroup
// In uvec4s, with one of padding, which keeps rows in different banks.
const uint STRIDE = DEPTH / 8 + 1;
const float LARGEST_HALF = 65504;

shared uvec4 weightSlice[ROWS * STRIDE], inputSlice[TOKENS * STRIDE];
shared float results[SUBGROUPS * M * N];

// halves decodes the i-th eight values of a run.
uvec4 halves(Planes run, uint i, vec2 scale, vec2 offset) {
  uvec4 words;
  UNROLLED for (uint w = 0; w < 2; w++) {
    vec4 v = clamp(scale[i / 2] * signedBytes(run[i / 2][i % 2 * 2 + w]) + offset[i / 2], -LARGEST_HALF, LARGEST_HALF);
    words[2 * w] = packFloat2x16(f16vec2(v.xy));
    words[2 * w + 1] = packFloat2x16(f16vec2(v.zw));
  }
  return words;
}

uint fragmentRow(uint f) { return (gl_SubgroupID * FRAGMENTS + f) / (TOKENS / N) * M; }
uint fragmentToken(uint f) { return (gl_SubgroupID * FRAGMENTS + f) % (TOKENS / N) * N; }

void main() {
  if (!locate(ROWS)) return;
  coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator> sums[FRAGMENTS];
  UNROLLED for (uint f = 0; f < FRAGMENTS; f++) sums[f] = coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(0);
  uint runs = cols / 32, side = THREAD % 2, at = THREAD / 2 * STRIDE + 4 * side;
  Address weights = weightRow(THREAD / 2), inputs = inputRow(THREAD / 2);
  for (uint first = 0; first < runs; first += 2) {
    uint run = min(first + side, runs - 1);
    Planes loaded = weightRun(weights, run);
    vec4 factors = first + side < runs ? uintBitsToFloat(loaded[2]) : vec4(0);
    UNROLLED for (uint i = 0; i < 4; i++) weightSlice[at + i] = halves(loaded, i, factors.xy, factors.zw);
    if (THREAD < 2 * TOKENS) {
      loaded = inputRun(inputs, run);
      UNROLLED for (uint i = 0; i < 4; i++) inputSlice[at + i] = halves(loaded, i, uintBitsToFloat(loaded[2].xy), vec2(0));
    }
    barrier();
    ROLLED for (uint k = 0; k < DEPTH; k += K) {
      UNROLLED for (uint f = 0; f < FRAGMENTS; f++) {
        coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a;
        coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b;
        coopMatLoad(a, weightSlice, fragmentRow(f) * STRIDE + k / 8, STRIDE, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(b, inputSlice, fragmentToken(f) * STRIDE + k / 8, STRIDE, gl_CooperativeMatrixLayoutColumnMajor);
        sums[f] = coopMatMulAdd(a, b, sums[f]);
      }
    }
    barrier();
  }
  // A tile's tokens are scattered over dst, so the sums pass through shared memory. They are indexed only by constants,
  // which keeps them in registers.
  ROLLED for (uint f = 0; f < FRAGMENTS; f++) {
    UNROLLED for (uint same = 0; same < FRAGMENTS; same++) {
      if (same == f) coopMatStore(sums[same], results, gl_SubgroupID * M * N, M, gl_CooperativeMatrixLayoutColumnMajor);
    }
    barrier();
    ROLLED for (uint i = LANE; i < M * N; i += SUBGROUP) {
      uint row = fragmentRow(f) + i % M, token = fragmentToken(f) + i / M;
      if (wanted(row, token)) Floats(dst).at[outputRow(token) + row] = results[gl_SubgroupID * M * N + i];
    }
    barrier();
  }
}
