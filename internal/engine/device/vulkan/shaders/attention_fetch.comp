#version 460
// Copies to VRAM the positions that a row attends to. Of those that share a place, the first to stamp it in this pass
// gets it, and the others are read from RAM. A subgroup takes one position at a time.

#include "common.glsl"
#include "spans.glsl"
#include "attention.glsl"

layout(push_constant) uniform Arguments {
  Cache cache;
  Address chosen;
  uint firstRow;
};

void main() {
  uint row = firstRow + gl_WorkGroupID.y;
  Span span = spanOf(cache.spans, row);
  uint own = positionOf(span, row);
  for (uint i = gl_WorkGroupID.x * SUBGROUPS + gl_SubgroupID; i < visibleCount(own); i += gl_NumWorkGroups.x * SUBGROUPS) {
    uint position = visible(chosen, row, own, i);
    Page page = pageOf(cache, span, position);
    uint place = placeOf(cache, page, position), missing = 0;
    if (LANE == 0 && atomicExchange(Words(cache.tags).at[2 * place + 1], span.stamp) != span.stamp) {
      missing = Words(cache.tags).at[2 * place] != page.serial ? 1 : 0;
      Words(cache.tags).at[2 * place] = page.serial;
    }
    if (subgroupMax(missing) == 0) continue;
    Address from = inPage(cache, page, position), to = inFrame(cache, place);
    const uint unit = ROW_BYTES % 16 == 0 ? 16 : 2, units = ROW_BYTES / unit;
    for (uint n = LANE; n < 2 * KEY_HEADS * units; n += SUBGROUP) {
      uint at = n / units * (VALUE_OFFSET / unit) + n % units;
      if (unit == 16) {
        Words4(to).at[at] = Words4(from).at[at];
      } else {
        Shorts(to).at[at] = uint16_t(uint(Shorts(from).at[at]));
      }
    }
  }
}
