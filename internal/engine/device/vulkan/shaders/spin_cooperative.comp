#version 460
// Multiplies on the GPU's matrix units as fast as it can, to measure that. In each turn a subgroup makes four products.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"

layout(constant_id = 1) const uint M = 16;
layout(constant_id = 2) const uint N = 16;
layout(constant_id = 3) const uint K = 16;

layout(push_constant) uniform Arguments {
  Address dst;
  uint turns;
};

#define Left coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

void main() {
  float16_t factor = float16_t(1 / float(gl_WorkGroupID.x + 2));
  Left a = Left(factor);
  Right b = Right(factor);
  Sums sums[4];
  UNROLLED for (uint i = 0; i < 4; i++) sums[i] = Sums(float(i));
  ROLLED for (uint turn = 0; turn < turns; turn++) {
    UNROLLED for (uint i = 0; i < 4; i++) sums[i] = coopMatMulAdd(a, b, sums[i]);
  }
  Sums all = sums[0] + sums[1] + sums[2] + sums[3];
  float sum = 0;
  for (int i = 0; i < all.length(); i++) sum += all[i];
  Floats(dst).at[gl_WorkGroupID.x * GROUP + THREAD] = sum;
}
