// Reads weights as their file stores them. Every quantised type comes down to runs of 32 int8 codes.

layout(constant_id = 1) const uint TYPE = F32;
layout(constant_id = 2) const uint BLOCK_VALUES = 1;
layout(constant_id = 3) const uint BLOCK_BYTES = 4;

const bool QUANTISED = BLOCK_VALUES > 1;
const bool HAS_OFFSETS = TYPE == Q4_1 || TYPE == Q5_1 || TYPE == Q2_K || TYPE == Q4_K || TYPE == Q5_K;

// A value is scale·code + offset, with those of its half of the run.
struct Run {
  uint codes[8];
  vec2 scale, offset;
};

Address rowAddress(Address matrix, uint row, uint cols) { return matrix + Address(row) * (cols / BLOCK_VALUES * BLOCK_BYTES); }

float floatAt(Address row, uint i) {
  if (TYPE == F32) return InFloats(row).at[i];
  uint bits = uint(InShorts(row).at[i]);
  return TYPE == F16 ? unpackHalf2x16(bits).x : uintBitsToFloat(bits << 16);
}

vec4 widen(uvec2 bits) {
  if (TYPE == F16) return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
  return uintBitsToFloat(uvec4(bits.x << 16, bits.x & 0xffff0000u, bits.y << 16, bits.y & 0xffff0000u));
}

// floatsAt reads the i-th four numbers of a row whose length is a multiple of four, and eightAt the same for eight.
vec4 floatsAt(Address row, uint i) { return TYPE == F32 ? InFloats4(row).at[i] : widen(InWords2(row).at[i]); }

mat2x4 eightAt(Address row, uint i) {
  if (TYPE == F32) return mat2x4(floatsAt(row, 2 * i), floatsAt(row, 2 * i + 1));
  uvec4 bits = InWords4(row).at[i];
  return mat2x4(widen(bits.xy), widen(bits.zw));
}

// The block being unpacked. Its fields are found by their offsets in bytes.
Address block;

uint u16(uint at) { return uint(InShorts(block).at[at / 2]); }
uint u8(uint at) { return u16(at) >> at % 2 * 8 & 255; }
uint u32(uint at) { return BLOCK_BYTES % 4 == 0 ? InWords(block).at[at / 4] : u16(at) | u16(at + 2) << 16; }
float f16(uint at) { return unpackHalf2x16(u16(at)).x; }

uint field(uint word, uint first, uint bits) { return bitfieldExtract(word, int(first), int(bits)); }

// These work on four bytes at once.
const uint EACH = 0x01010101u;
uint fields(uint word, uint first, uint bits) { return word >> first & ((1u << bits) - 1) * EACH; }
uint less(uint bytes, uint n) { return bytes + (128 - n) * EACH ^ 128 * EACH; }
uint spread(uint bits, uint word) { return field(bits, 4 * word, 4) * 0x00204081u & EACH; }
uint negate(uint nonzeroBytes, uint ones) { return (nonzeroBytes ^ ones * 255) + ones; }

uint evenSigns(uint seven) { return seven | (bitCount(seven) & 1) << 7; }

void unpackNibbles(inout Run r, uint at) {
  UNROLLED for (uint w = 0; w < 4; w++) {
    uint q = u32(at + 4 * w);
    r.codes[w] = fields(q, 0, 4);
    r.codes[w + 4] = fields(q, 4, 4);
  }
}

// The codebook of the IQ4 types gives each byte its two levels, in bytes 0 and 2.
void unpackLevels(inout Run r, uint at, Address codebook) {
  UNROLLED for (uint w = 0; w < 4; w++) {
    uint q = u32(at + 4 * w);
    uint a = InWords(codebook).at[field(q, 0, 8)] | InWords(codebook).at[field(q, 8, 8)] << 8;
    uint b = InWords(codebook).at[field(q, 16, 8)] | InWords(codebook).at[field(q, 24, 8)] << 8;
    r.codes[w] = a & 0xffff | b << 16;
    r.codes[w + 4] = a >> 16 | b & 0xffff0000u;
  }
}

void unpackSmall(inout Run r, uint b, Address codebook) {
  r.scale = vec2(f16(0));
  if (HAS_OFFSETS) r.offset = vec2(f16(2));
  const uint first = HAS_OFFSETS ? 4 : 2;
  if (TYPE == IQ4_NL) {
    unpackLevels(r, 2, codebook);
  } else if (TYPE == Q8_0) {
    UNROLLED for (uint w = 0; w < 8; w++) r.codes[w] = u32(2 + 4 * w);
  } else if (TYPE == Q2_0) {
    uvec2 q = uvec2(u32(2 + 8 * b), u32(6 + 8 * b));
    UNROLLED for (uint w = 0; w < 8; w++) {
      uint pairs = field(q[w / 4], w % 4 * 8, 8);
      pairs |= pairs << 12;
      r.codes[w] = less(fields(pairs & 0x000f000fu | (pairs & 0x000f000fu) << 6, 0, 2), 1);
    }
  } else {
    const bool five = TYPE == Q5_0 || TYPE == Q5_1;
    unpackNibbles(r, five ? first + 4 : first);
    uint high = five ? u32(first) : 0;
    UNROLLED for (uint w = 0; w < 8; w++) {
      r.codes[w] |= spread(high, w) << 4;
      if (!HAS_OFFSETS) r.codes[w] = less(r.codes[w], five ? 16 : 8);
    }
  }
}

// six is run b's 6-bit number in Q4_K and Q5_K.
float six(uint at, uint b, uint nibble) {
  uint own = field(u32(at), b % 4 * 8, 8);
  return b < 4 ? own & 63 : field(u32(12), b % 4 * 8 + nibble, 4) | own >> 6 << 4;
}

void unpackLinear(inout Run r, uint b) {
  if (TYPE == Q2_K) {
    uvec2 s = uvec2(u16(2 * b)) >> uvec2(0, 8);
    r.scale = f16(80) * vec2(s & 15u);
    r.offset = -f16(82) * vec2(s >> 4 & 15u);
    UNROLLED for (uint w = 0; w < 8; w++) r.codes[w] = fields(u32(16 + b / 4 * 32 + 4 * w), b % 4 * 2, 2);
  } else if (TYPE == Q3_K) {
    uint s = fields(u16(96 + b % 4 * 2), b / 4 * 4, 4) | fields(u16(104 + b % 2 * 2), b / 2 * 2, 2) << 4;
    r.scale = f16(108) * (vec2(s & 255, s >> 8) - 32);
    UNROLLED for (uint w = 0; w < 8; w++) {
      r.codes[w] = less(fields(u32(32 + b / 4 * 32 + 4 * w), b % 4 * 2, 2) | fields(u32(4 * w), b, 1) << 2, 4);
    }
  } else if (TYPE == Q6_K) {
    r.scale = f16(208) * signedBytes(u16(192 + 2 * b)).xy;
    UNROLLED for (uint w = 0; w < 8; w++) {
      uint low = fields(u32(b / 4 * 64 + b % 2 * 32 + 4 * w), b / 2 % 2 * 4, 4);
      r.codes[w] = less(low | fields(u32(128 + b / 4 * 32 + 4 * w), b % 4 * 2, 2) << 4, 32);
    }
  } else {
    r.scale = vec2(f16(0) * six(4, b, 0));
    r.offset = vec2(-f16(2) * six(8, b, 4));
    // These blocks are multiples of 16 bytes.
    UNROLLED for (uint h = 0; h < 2; h++) {
      uvec4 q = InWords4(block).at[(TYPE == Q5_K ? 3 : 1) + b / 2 * 2 + h], high = TYPE == Q5_K ? InWords4(block).at[1 + h] : uvec4(0);
      UNROLLED for (uint w = 0; w < 4; w++) r.codes[4 * h + w] = fields(q[w], b % 2 * 4, 4) | fields(high[w], b, 1) << 4;
    }
  }
}

vec2 oddNibbles(uint scales) { return 2 * vec2(scales & 15, scales >> 4) + 1; }

void unpackIQ2(inout Run r, uint b, Address codebook) {
  uint first = u32(TYPE == IQ2_S ? 2 + 4 * b : 2 + 8 * b), second = u32(TYPE == IQ2_S ? 34 + 4 * b : 6 + 8 * b);
  uint high = TYPE == IQ2_S ? u8(66 + b) : 0;
  r.scale = f16(0) / 8 * (TYPE == IQ2_XXS ? vec2(2 * (second >> 28) + 1) : oddNibbles(u8((TYPE == IQ2_S ? 74 : 66) + b)));
  UNROLLED for (uint g = 0; g < 4; g++) {
    uint entry = field(first, 8 * g, 8) | field(high, 2 * g, 2) << 8;
    uint signs = TYPE == IQ2_S ? field(second, 8 * g, 8) : evenSigns(field(second, 7 * g, 7));
    if (TYPE == IQ2_XS) {
      uint both = field(g < 2 ? first : second, g % 2 * 16, 16);
      entry = both & 511;
      signs = evenSigns(both >> 9);
    }
    uvec2 sizes = InWords2(codebook).at[entry];
    r.codes[2 * g] = negate(sizes.x, spread(signs, 0));
    r.codes[2 * g + 1] = negate(sizes.y, spread(signs, 1));
  }
}

void unpackIQ3(inout Run r, uint b, Address codebook) {
  uvec2 q = uvec2(u32(2 + 8 * b), u32(6 + 8 * b));
  uint high = TYPE == IQ3_S ? u8(66 + b) : 0, s = u32((TYPE == IQ3_S ? 74 : 66) + 4 * b);
  r.scale = vec2(f16(0) * (TYPE == IQ3_S ? 2.0 * field(u32(106), 4 * b, 4) + 1 : (2.0 * (s >> 28) + 1) / 4));
  UNROLLED for (uint w = 0; w < 8; w++) {
    uint signs = TYPE == IQ3_S ? spread(s, w) : spread(evenSigns(field(s, w / 2 * 7, 7)), w % 2);
    r.codes[w] = negate(InWords(codebook).at[field(q[w / 4], w % 4 * 8, 8) | field(high, w, 1) << 8], signs);
  }
}

// The codebook of the IQ1 types holds 8·entry + 9, so that the shift of ±1/8 joins the code.
void unpackIQ1(inout Run r, uint b, Address codebook) {
  uint q = u32(TYPE == IQ1_S ? 2 + 4 * b : 4 * b), h = u16((TYPE == IQ1_S ? 34 : 32) + 2 * b);
  if (TYPE == IQ1_S) {
    r.scale = vec2(f16(0) / 8 * (2 * field(h, 12, 3) + 1));
  } else {
    uvec2 s = InWords2(block).at[6];
    uint d = field(s.x, 12, 4) | s.x >> 28 << 4 | field(s.y, 12, 4) << 8 | s.y >> 28 << 12;
    uint own = (b < 4 ? s.x : s.y) >> (b / 2 % 2 * 16 + b % 2 * 6);
    r.scale = unpackHalf2x16(d).x / 8 * (2 * vec2(own & 7, own >> 3 & 7) + 1);
  }
  UNROLLED for (uint g = 0; g < 4; g++) {
    uvec2 entry = InWords2(codebook).at[field(q, 8 * g, 8) | field(h, (TYPE == IQ1_S ? 3 : 4) * g, 3) << 8];
    uint bias = 8 + 2 * field(h, TYPE == IQ1_S ? 15 : 4 * g + 3, 1);
    r.codes[2 * g] = less(entry.x, bias);
    r.codes[2 * g + 1] = less(entry.y, bias);
  }
}

Run unpack(Address row, uint run, Address codebook) {
  const uint runs = (BLOCK_VALUES + 31) / 32;
  block = row + run / runs * BLOCK_BYTES;
  uint b = run % runs;
  Run r;
  r.offset = vec2(0);
  if (BLOCK_VALUES < 256) {
    unpackSmall(r, b, codebook);
  } else if (TYPE == IQ4_XS) {
    r.scale = vec2(f16(0) * (float(field(u32(4), 4 * b, 4) | field(u16(2), 2 * b, 2) << 4) - 32));
    unpackLevels(r, 8 + 16 * b, codebook);
  } else if (TYPE == IQ1_S || TYPE == IQ1_M) {
    unpackIQ1(r, b, codebook);
  } else if (TYPE == IQ2_XXS || TYPE == IQ2_XS || TYPE == IQ2_S) {
    unpackIQ2(r, b, codebook);
  } else if (TYPE == IQ3_XXS || TYPE == IQ3_S) {
    unpackIQ3(r, b, codebook);
  } else {
    unpackLinear(r, b);
  }
  return r;
}

vec4 decode(Run r, uint word) { return r.scale[word / 4] * signedBytes(r.codes[word]) + r.offset[word / 4]; }
