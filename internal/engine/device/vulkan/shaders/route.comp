#version 460
// Chooses each row's experts, with ties going to the lower. A subgroup takes one row.
//
// The host is told every choice's expert and weight. For the GPU, a choice becomes a tile of one token, or of none and
// with a weight of 0 if the table has no address for its expert.

#include "common.glsl"

layout(constant_id = 1) const uint EXPERTS = 2;
layout(constant_id = 2) const uint USED = 1;

layout(push_constant) uniform Arguments {
  Address scores; // after the shared expert's logit
  Address table, tiles, experts, weights, told;
  uint rows;
};

const uint OWN = (EXPERTS + SUBGROUP - 1) / SUBGROUP;

// rank orders as scores do, and is never 0.
uint rank(float score) {
  uint bits = score == 0 ? 0 : floatBitsToUint(score);
  return max(1, bits ^ (uint(int(bits) >> 31) | 1u << 31));
}

void main() {
  uint row = gl_WorkGroupID.x * SUBGROUPS + gl_SubgroupID, first = row * (EXPERTS + 1) + 1;
  if (row >= rows) return;
  uint ranks[OWN], chosen[USED];
  for (uint n = 0; n < OWN; n++) {
    uint expert = n * SUBGROUP + LANE;
    ranks[n] = expert < EXPERTS ? rank(InFloats(scores).at[first + expert]) : 0;
  }
  uint last = ~0u;
  float top = 0, sum = 0;
  for (uint i = 0; i < USED; i++) {
    uint best = 0, bestExpert = 0;
    for (uint n = 0; n < OWN; n++) {
      uint expert = n * SUBGROUP + LANE;
      if (expert == last) ranks[n] = 0;
      if (ranks[n] > best) {
        best = ranks[n];
        bestExpert = expert;
      }
    }
    uint highest = subgroupMax(best);
    chosen[i] = last = subgroupMin(best == highest ? bestExpert : ~0u);
    float score = InFloats(scores).at[first + last];
    if (i == 0) top = score;
    sum += exp(score - top);
  }
  for (uint i = LANE; i < USED; i += SUBGROUP) {
    uint choice = row * USED + i, expert = chosen[i];
    float weight = exp(InFloats(scores).at[first + expert] - top) / sum;
    uvec2 address = InWords2(table).at[expert];
    bool present = address != uvec2(0);
    Words4(tiles).at[choice] = uvec4(address, choice, present ? 1 : 0);
    Words(experts).at[choice] = present ? expert : EXPERTS;
    Floats(weights).at[choice] = present ? weight : 0;
    Words(told).at[choice] = expert;
    Floats(told).at[rows * USED + choice] = weight;
  }
}
