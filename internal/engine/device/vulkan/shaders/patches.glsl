// The keys and values of a picture's patches.
//
// Each head has a list of tiles, and a tile has the keys of TILE patches and then their values, in the order in which
// attention wants them in shared memory. Values are transposed. The patches that fill up the last tile are zeros.
//
// In float32, keys are by fours of columns, and then by keySlot. In float16 they are by patch, and heads are padded with
// zeros to whole matrices.

layout(constant_id = 1) const uint WIDTH = 16;
layout(constant_id = 2) const bool HALVES = false;

const uint TILE = 32, PADDED = HALVES ? (WIDTH + 15) / 16 * 16 : WIDTH;
const float LOWEST = -1e30;

struct Patches {
  Address tiles;
  uint count, heads;
};

Address tileOf(Patches cache, uint head, uint tile) {
  return cache.tiles + Address(head * ceilDiv(cache.count, TILE) + tile) * (2 * TILE * PADDED * (HALVES ? 2 : 4));
}

// Each thread of a quad scores eight keys in a row. This puts those that they read together side by side.
uint keySlot(uint key) { return key % 8 * 4 + key / 8; }
