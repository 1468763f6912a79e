#version 460
// Lists a row's best blocks in order, with ties going to the earlier. It finds the lowest score that is chosen a byte at
// a time: scores are not negative, so they order as their bits do.

#include "common.glsl"
#include "spans.glsl"
#include "team.glsl"
#include "attention.glsl"

layout(push_constant) uniform Arguments {
  Address spans, scores, chosen;
  uint firstRow, scoreCols;
};

shared uint histogram[2 * GROUP];
// The bytes of that score so far, and how many of the blocks that begin with them are still wanted.
shared uint least, wanted;

uint score(uint block) { return Words(scores).at[gl_WorkGroupID.x * scoreCols + block]; }

void main() {
  uint row = firstRow + gl_WorkGroupID.x, count = choices(positionOf(spanOf(spans, row), row));
  if (count == 0) return;
  if (THREAD == 0) {
    least = 0;
    wanted = BLOCKS;
  }
  for (int shift = 24; shift >= 0; shift -= 8) {
    histogram[THREAD] = histogram[GROUP + THREAD] = 0;
    barrier();
    uint known = least, need = wanted;
    for (uint block = THREAD; block < count; block += GROUP) {
      uint s = score(block);
      if ((s ^ known) >> shift < 256) atomicAdd(histogram[s >> shift & 255], 1);
    }
    barrier();
    uint upper = 255 - 2 * THREAD, high = histogram[upper], low = histogram[upper - 1], above = sumBefore(high + low);
    if (above < need && need <= above + high + low) {
      bool isUpper = need <= above + high;
      least = known | (isUpper ? upper : upper - 1) << shift;
      wanted = need - above - (isUpper ? 0 : high);
    }
    barrier();
  }
  uint share = ceilDiv(count, GROUP), first = THREAD * share, end = min(first + share, count), higher = 0, equal = 0;
  for (uint block = first; block < end; block++) {
    higher += score(block) > least ? 1 : 0;
    equal += score(block) == least ? 1 : 0;
  }
  equal = sumBefore(equal);
  uint place = row * BLOCKS + sumBefore(higher) + min(equal, wanted);
  for (uint block = first; block < end; block++) {
    uint s = score(block);
    if (s > least || s == least && equal++ < wanted) Words(chosen).at[place++] = block;
  }
}
