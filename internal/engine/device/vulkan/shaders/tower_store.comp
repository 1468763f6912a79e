#version 460
// Puts some patches' keys and values in the cache. A thread takes one number of each.

#include "common.glsl"
#include "patches.glsl"

layout(push_constant) uniform Arguments {
  Patches cache;
  Address keys, values;
  uint first, rows, total; // total also counts the padding
};

void main() {
  uint n = FOLDED_GROUP * GROUP + THREAD, col = n % PADDED, head = n / PADDED % cache.heads, row = n / PADDED / cache.heads;
  if (n >= total) return;
  uint source = (min(row, rows - 1) * cache.heads + head) * WIDTH + min(col, WIDTH - 1), key = (first + row) % TILE;
  vec2 both = row < rows && col < WIDTH ? vec2(InFloats(keys).at[source], InFloats(values).at[source]) : vec2(0);
  Address tile = tileOf(cache, head, (first + row) / TILE);
  uint valueAt = (PADDED + col) * TILE + key;
  if (HALVES) {
    uint halves = toHalves(clamp(both, -65504, 65504));
    Shorts(tile).at[key * PADDED + col] = uint16_t(halves & 0xffff);
    Shorts(tile).at[valueAt] = uint16_t(halves >> 16);
  } else {
    Floats(tile).at[(col / 4 * TILE + keySlot(key)) * 4 + col % 4] = both.x;
    Floats(tile).at[valueAt] = both.y;
  }
}
