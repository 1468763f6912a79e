#version 460
// Sorts the choices by expert, and lists each expert's in tiles, so that its weights are read once for many tokens.
// Choices of the expert EXPERTS are left out. It is one workgroup.

#include "common.glsl"
#include "team.glsl"

layout(constant_id = 1) const uint EXPERTS = 2;

layout(push_constant) uniform Arguments {
  Address experts, table, tiles, order;
  uint choices, tileTokens, tileRoom;
};

const uint OWN = (EXPERTS + GROUP - 1) / GROUP;

// First each expert's number of choices, and then its next place.
shared uint counts[OWN * GROUP];
shared uint tileCount;

void main() {
  uint first = THREAD * OWN, ownChoices = 0, ownTiles = 0;
  for (uint e = first; e < first + OWN; e++) counts[e] = 0;
  barrier();
  for (uint c = THREAD; c < choices; c += GROUP) {
    uint expert = InWords(experts).at[c];
    if (expert < EXPERTS) atomicAdd(counts[expert], 1);
  }
  barrier();
  for (uint e = first; e < first + OWN; e++) {
    ownChoices += counts[e];
    ownTiles += ceilDiv(counts[e], tileTokens);
  }
  uint place = sumBefore(ownChoices), tile = sumBefore(ownTiles);
  for (uint e = first; e < first + OWN; e++) {
    uint end = place + counts[e];
    counts[e] = place;
    for (; place < end; place = min(place + tileTokens, end)) {
      Words4(tiles).at[tile++] = uvec4(InWords2(table).at[e], place, min(tileTokens, end - place));
    }
  }
  if (THREAD == GROUP - 1) tileCount = tile;
  barrier();
  for (uint t = tileCount + THREAD; t < tileRoom; t += GROUP) Words4(tiles).at[t] = uvec4(0);
  for (uint c = THREAD; c < choices; c += GROUP) {
    uint expert = InWords(experts).at[c];
    if (expert < EXPERTS) Words(order).at[atomicAdd(counts[expert], 1)] = c;
  }
}
