// Norms, turns and stores a head. One subgroup does it.

layout(constant_id = 10) const uint PAIRS = 1;
layout(constant_id = 11) const bool ADJACENT = false;

// The shader gives the head's numbers.
float raw(uint i);

struct Head {
  uint width;
  Address weights; // of the norm, or 0
  float epsilon;
  Address rotation; // each pair's cosine and sine, or 0
  float factor;
};

float weighted(Head head, uint i) { return head.weights == 0 ? raw(i) : raw(i) * InFloats(head.weights).at[i]; }

float turned(Head head, uint i) {
  float own = weighted(head, i);
  if (head.rotation == 0 || i >= 2 * PAIRS) return own;
  bool second = ADJACENT ? i % 2 == 1 : i >= PAIRS;
  uint gap = ADJACENT ? 1 : PAIRS;
  vec2 turn = InFloats2(head.rotation).at[ADJACENT ? i / 2 : i % PAIRS];
  return own * turn.x + weighted(head, second ? i - gap : i + gap) * (second ? turn.y : -turn.y);
}

void storeEight(uint type, Address row, uint col, mat2x4 v, Rounded r) {
  if (type == F32) {
    Floats4(row).at[col / 4] = v[0];
    Floats4(row).at[col / 4 + 1] = v[1];
  } else if (type == F16) {
    Words4(row).at[col / 8] = uvec4(toHalves(v[0].xy), toHalves(v[0].zw), toHalves(v[1].xy), toHalves(v[1].zw));
  } else {
    uint block = col / 32 * 17;
    if (col % 32 == 0) Shorts(row).at[block] = uint16_t(toHalves(vec2(r.scale, 0)));
    UNROLLED for (uint i = 0; i < 4; i++) Shorts(row).at[block + 1 + col % 32 / 2 + i] = uint16_t(r.codes[i / 2] >> i % 2 * 16 & 0xffff);
  }
}

// storeHead also writes to copy, unless that is dst.
void storeHead(Head head, uint type, Address dst, Address copy) {
  if (head.weights != 0) {
    float squares = 0;
    for (uint i = LANE; i < head.width; i += SUBGROUP) {
      float value = raw(i);
      squares += value * value;
    }
    head.factor *= inversesqrt(subgroupAdd(squares) / head.width + head.epsilon);
  }
  ROLLED for (uint first = 0; first < head.width; first += SUBGROUP * OWN) {
    uint col = first + LANE * OWN;
    mat2x4 v = mat2x4(0);
    if (col < head.width) {
      ROLLED for (uint i = 0; i < OWN; i++) v[i / 4][i % 4] = head.factor * turned(head, col + i);
    }
    Rounded r = roundRun(v[0], v[1]);
    if (col < head.width) {
      storeEight(type, dst, col, v, r);
      if (copy != dst) storeEight(type, copy, col, v, r);
    }
  }
}
