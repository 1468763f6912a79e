#version 460
// Multiplies as fast as it can, to measure that. In each turn a thread makes 32 multiply-adds, in eight chains.

#extension GL_EXT_integer_dot_product : require
#include "common.glsl"

layout(constant_id = 1) const bool INTEGERS = false;

layout(push_constant) uniform Arguments {
  Address dst;
  uint turns;
};

void main() {
  uint thread = gl_WorkGroupID.x * GROUP + THREAD;
  int words[8];
  vec4 floats[8];
  UNROLLED for (uint i = 0; i < 8; i++) {
    words[i] = int(thread + i);
    floats[i] = vec4(0, 1, 2, 3) + 4 * i;
  }
  float factor = 1 / float(thread + 2);
  ROLLED for (uint turn = 0; turn < turns; turn += 4) {
    UNROLLED for (uint i = 0; i < 4 * 8; i++) {
      if (INTEGERS) {
        words[i % 8] += dotPacked4x8EXT(words[i % 8], int(thread));
      } else {
        floats[i % 8] = fma(floats[i % 8], vec4(factor), vec4(1));
      }
    }
  }
  float sum = 0;
  UNROLLED for (uint i = 0; i < 8; i++) sum += INTEGERS ? words[i] : dot(floats[i], vec4(1));
  Floats(dst).at[thread] = sum;
}
