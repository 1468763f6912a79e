#version 460
// Finds a row's highest logit and its probability, in two dispatches. In the first a workgroup takes one part of the
// vocabulary, and in the second, with MERGES, the results of all parts.

#include "common.glsl"

layout(constant_id = 1) const bool MERGES = false;

layout(push_constant) uniform Arguments {
  Address x, dst;
  Address tiles; // of the product, which leaves out a part whose tile is empty; or 0
  uint cols, partCols;
};

// A candidate is the highest of some logits, its token, and the sum of their weights if its own is 1.
const vec3 NONE = vec3(-1e30, 0, 0);

shared vec3 candidates[GROUP];

vec3 merge(vec3 a, vec3 b) {
  vec2 best = b.x > a.x || b.x == a.x && b.y < a.y ? b.xy : a.xy;
  return vec3(best, a.z * exp(a.x - best.x) + b.z * exp(b.x - best.x));
}

void main() {
  uint part = gl_WorkGroupID.x, row = gl_WorkGroupID.y, first = part * partCols;
  uint places = InWords(tiles == 0 ? x : tiles + 16 * part + 12).at[0];
  uint end = tiles != 0 && places == 0 ? first : min(first + partCols, cols);
  vec3 own = NONE;
  for (uint i = first + THREAD; i < end; i += GROUP) {
    own = merge(own, MERGES ? InFloats4(x).at[row * cols + i].xyz : vec3(InFloats(x).at[row * cols + i], i, 1));
  }
  candidates[THREAD] = own;
  ROLLED for (uint step = GROUP / 2; step > 0; step /= 2) {
    barrier();
    if (THREAD < step) candidates[THREAD] = own = merge(own, candidates[THREAD + step]);
  }
  if (THREAD != 0) return;
  if (MERGES) {
    // Logits that are not finite must still give a probability.
    Floats2(dst).at[row] = vec2(own.y, own.z > 0.5 ? min(1 / own.z, 1) : 0);
  } else {
    Floats4(dst).at[row * gl_NumWorkGroups.x + part] = vec4(own, 0);
  }
}
