#version 460
// Puts a matrix of some experts back from the CPU's panels into the file's layout: see cpu/kernel/panel_amd64.go.
// Workgroups go along x through the panels, and along y through the experts. A thread moves a word at a time.

#include "common.glsl"

layout(constant_id = 1) const uint TYPE = F32;
layout(constant_id = 2) const uint BLOCK_VALUES = 1;
layout(constant_id = 3) const uint BLOCK_BYTES = 4;

layout(push_constant) uniform Arguments {
  Address panels, matrices;
  uint expertBytes, rows, blocks;
};

// A panel has, block by block, each 16-bit field of its rows side by side, and then each word of the rest.
const uint HEIGHT = BLOCK_VALUES == 1 ? 16 : 8, BLOCK_WORDS = HEIGHT * BLOCK_BYTES / 4;
const uint FIELDS = TYPE == F32 || TYPE == IQ1_M ? 0 : BLOCK_BYTES % 4 == 0 ? 2 : 1, FIELD_WORDS = FIELDS * HEIGHT / 2;
const bool FIELDS_LAST = TYPE == Q2_K || TYPE == Q3_K || TYPE == Q6_K;
const uint FIRST_FIELD = FIELDS_LAST ? BLOCK_BYTES - 2 * FIELDS : 0, FIRST_WORD = FIELDS_LAST ? 0 : 2 * FIELDS;

// joinFields undoes the dealing out of fields to a word's four bytes in turn.
uint joinFields(uint word, uint bits) {
  uint joined = 0;
  UNROLLED for (uint i = 0; i < 32 / bits; i++) joined |= (word >> i % 4 * 8 + i / 4 * bits & (1u << bits) - 1) << i * bits;
  return joined;
}

// groupBits collects the bit that each of a word's nibbles has for one of four groups of values.
uint groupBits(uint word, uint group) {
  uint bits = word >> group & 0x11111111u;
  // The product's top byte has the low nibbles' bits and then the high nibbles', and nothing carries into it.
  return bits * 0x01020408u >> 24;
}

uint joinBits(uint word, uint bitsInGroup) {
  uint joined = 0;
  UNROLLED for (uint group = 0; group < 4; group++) joined |= (groupBits(word, group) & (1u << bitsInGroup) - 1) << group * bitsInGroup;
  return joined;
}

// joinIndices gives two groups of IQ2_XS, each with nine bits of index and seven signs.
uint joinIndices(uint indices, uint signs, uint firstGroup) {
  uint joined = 0;
  UNROLLED for (uint i = 0; i < 2; i++) {
    uint group = firstGroup + i, bits = groupBits(signs, group);
    joined |= (indices >> 8 * group & 255 | bits >> 7 << 8 | (bits & 127) << 9) << 16 * i;
  }
  return joined;
}

// restored reads word i of a panel, which is the n-th of its block, with its bits in the file's order.
uint restored(Address panel, uint i, uint n) {
  uint word = InWords(panel).at[i];
  if (TYPE == IQ2_XS && n < 16) {
    uint first = i - n % 2 * HEIGHT;
    return joinIndices(InWords(panel).at[first], InWords(panel).at[first + HEIGHT], n % 2 * 2);
  }
  if (TYPE == Q2_0 || TYPE == IQ2_S && n >= 16 && n < 18) return joinFields(word, 2);
  if (TYPE == IQ1_M && n >= 8 && n < 12) return joinFields(word, 4);
  if ((TYPE == Q5_0 || TYPE == Q5_1) && n == 0) return joinBits(word, 8);
  if (TYPE == IQ2_S && n >= 8 && n < 16 || TYPE == IQ3_S && n >= 16 && n < 26) return joinBits(word, 8);
  if (TYPE == IQ2_XXS && n % 2 == 1 || TYPE == IQ3_XXS && n >= 16) return joinBits(word, 7) | word & 0xf0000000u;
  return word;
}

void main() {
  uint rowBytes = blocks * BLOCK_BYTES, firstRow = gl_WorkGroupID.x * HEIGHT;
  uint start = gl_WorkGroupID.y * expertBytes + firstRow * rowBytes;
  Address panel = panels + start;
  ROLLED for (uint i = THREAD; i < blocks * BLOCK_WORDS; i += GROUP) {
    // The word's two halves go to these rows and offsets.
    uint own = i % BLOCK_WORDS, word;
    uvec2 row, offset;
    if (own < FIELD_WORDS) {
      uint pair = own % (HEIGHT / 2);
      word = InWords(panel).at[i];
      row = TYPE == BF16 ? uvec2(pair, pair + 8) : uvec2(2 * pair, 2 * pair + 1);
      offset = uvec2(FIRST_FIELD + own / (HEIGHT / 2) * 2);
    } else {
      uint n = (own - FIELD_WORDS) / HEIGHT;
      word = restored(panel, i, n);
      row = uvec2((own - FIELD_WORDS) % HEIGHT);
      offset = FIRST_WORD + 4 * n + uvec2(0, 2);
    }
    uvec2 at = (row * rowBytes + i / BLOCK_WORDS * BLOCK_BYTES + offset) / 2;
    UNROLLED for (uint h = 0; h < 2; h++) {
      if (firstRow + row[h] < rows) Shorts(matrices + start).at[at[h]] = uint16_t(word >> 16 * h & 0xffff);
    }
  }
}
