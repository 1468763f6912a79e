#version 460
// Lists a row's best blocks in order, with ties going to the earlier. It finds the lowest score that is chosen a byte at
// a time: scores are not negative, so they order as their bits do.

#include "common.glsl"
#include "spans.glsl"
#include "team.glsl"
#include "attention.glsl"

layout(push_constant) uniform Arguments {
  Address spans, scores, chosen;
  uint firstRow, scoreCols; // which is a multiple of BATCH
};

shared uint histogram[2 * GROUP];
// The bytes of that score so far, and how many of the blocks that begin with them are still wanted.
shared uint least, wanted;

// One workgroup reads all of a row's scores six times, so each thread loads a batch of them at once. Those past the
// row's count are undefined.
const uint BATCH = 16;
uvec4 batch[BATCH / 4];

void loadBatch(uint first) {
  UNROLLED for (uint i = 0; i < BATCH / 4; i++) batch[i] = InWords4(scores).at[(gl_WorkGroupID.x * scoreCols + first) / 4 + i];
}

uint score(uint i) { return batch[i / 4][i % 4]; }

void main() {
  uint row = firstRow + gl_WorkGroupID.x, count = choices(positionOf(spanOf(spans, row), row));
  if (count == 0) return;
  if (THREAD == 0) {
    least = 0;
    wanted = BLOCKS;
  }
  ROLLED for (int shift = 24; shift >= 0; shift -= 8) {
    histogram[THREAD] = histogram[GROUP + THREAD] = 0;
    barrier();
    uint known = least, need = wanted;
    for (uint first = THREAD * BATCH; first < count; first += GROUP * BATCH) {
      loadBatch(first);
      UNROLLED for (uint i = 0; i < BATCH; i++) {
        if (first + i < count && (score(i) ^ known) >> shift < 256) atomicAdd(histogram[score(i) >> shift & 255], 1);
      }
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
  uint share = ceilDiv(count, GROUP * BATCH) * BATCH, start = THREAD * share, end = min(start + share, count);
  uint lowest = least, ties = wanted, higher = 0, equal = 0;
  for (uint first = start; first < end; first += BATCH) {
    loadBatch(first);
    UNROLLED for (uint i = 0; i < BATCH; i++) {
      higher += first + i < end && score(i) > lowest ? 1 : 0;
      equal += first + i < end && score(i) == lowest ? 1 : 0;
    }
  }
  equal = sumBefore(equal);
  uint place = row * BLOCKS + sumBefore(higher) + min(equal, ties);
  for (uint first = start; first < end; first += BATCH) {
    loadBatch(first);
    UNROLLED for (uint i = 0; i < BATCH; i++) {
      if (first + i < end && (score(i) > lowest || score(i) == lowest && equal++ < ties)) Words(chosen).at[place++] = first + i;
    }
  }
}
