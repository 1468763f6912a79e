// What the products share. Workgroups go along x through the rows of up to four matrices of one type, and along y
// through tiles of tokens.
//
// Products with experts have a list of tiles: an expert's address, which the matrices' are relative to, and some places
// in the order of choices. A choice reads row choice/divisor of x, and writes its own row of dst.

#extension GL_EXT_integer_dot_product : require

layout(constant_id = 4) const uint TOKENS = 1; // in a tile
layout(constant_id = 5) const bool FOURS = true; // cols is a multiple of four

struct Matrix {
  Address address;
  uint rows, col;
};

layout(push_constant) uniform Arguments {
  Address x, dst, givenTiles, givenOrder, codebook;
  uint givenCols, dstCols, tokens, givenDivisor, givenLanes, unused;
  Matrix matrices[4];
};

// A shader may replace these with constants.
Address tiles = givenTiles, order = givenOrder;
uint cols = givenCols, divisor = givenDivisor, lanes = givenLanes;

// This workgroup's share.
Matrix matrix;
uint firstRow, firstPlace, places;

// entry can be read even if the list is absent. A branch would not do: lavapipe makes a uniform load whether or not its
// branch is taken.
Address entry(Address list, uint offset) { return list == 0 ? codebook : list + offset; }

// locate reports whether the workgroup has anything to do.
bool locate(uint groupRows) {
  uint group = gl_WorkGroupID.x;
  matrix = matrices[0];
  UNROLLED for (uint i = 1; i < 4; i++) {
    uint groups = ceilDiv(matrix.rows, groupRows);
    if (group < groups) break;
    group -= groups;
    matrix = matrices[i];
  }
  firstRow = group * groupRows;
  uint first = gl_WorkGroupID.y * TOKENS;
  uvec4 listed = InWords4(entry(tiles, 16 * gl_WorkGroupID.y)).at[0];
  uvec4 tile = tiles == 0 ? uvec4(0, 0, first, min(TOKENS, tokens - first)) : listed;
  matrix.address += packUint2x32(tile.xy);
  firstPlace = tile.z;
  places = tile.w;
  return places > 0;
}

// Rows and tokens past the end repeat the last, so that only the stores need a check.
Address weightRow(uint row) { return rowAddress(matrix.address, min(firstRow + row, matrix.rows - 1), cols); }

uint choice(uint token) {
  uint place = firstPlace + min(token, places - 1);
  uint listed = InWords(entry(order, 4 * place)).at[0];
  return order == 0 ? place : listed;
}

Address inputRow(uint token) { return x + Address(choice(token) / divisor) * (QUANTISED ? cols / 32 * 48 : cols * 4); }

uint outputRow(uint token) { return choice(token) * dstCols + matrix.col + firstRow; }

bool wanted(uint row, uint token) { return firstRow + row < matrix.rows && token < places; }

// Both are the i-th four numbers of a row of floats, with zeros past its end.
vec4 fourWeights(Address row, uint i) {
  if (FOURS) return 4 * i < cols ? floatsAt(row, i) : vec4(0);
  vec4 v;
  UNROLLED for (uint n = 0; n < 4; n++) v[n] = 4 * i + n < cols ? floatAt(row, 4 * i + n) : 0;
  return v;
}

vec4 fourInputs(Address row, uint i) {
  if (FOURS) return 4 * i < cols ? InFloats4(row).at[i] : vec4(0);
  vec4 v;
  UNROLLED for (uint n = 0; n < 4; n++) v[n] = 4 * i + n < cols ? InFloats(row).at[4 * i + n] : 0;
  return v;
}

// Planes is a run as output.glsl lays it out. For weights, the last has their scales and offsets.
#define Planes uvec4[3]

Planes inputRun(Address row, uint run) {
  uint runs = cols / 32;
  return Planes(InWords4(row).at[run], InWords4(row).at[runs + run], InWords4(row).at[2 * runs + run]);
}

Planes weightRun(Address row, uint run) {
  Run r = unpack(row, run, codebook);
  return Planes(uvec4(r.codes[0], r.codes[1], r.codes[2], r.codes[3]), uvec4(r.codes[4], r.codes[5], r.codes[6], r.codes[7]),
                floatBitsToUint(vec4(r.scale, r.offset)));
}

int dot16(uvec4 a, uvec4 b) {
  int sum = 0;
  UNROLLED for (uint i = 0; i < 4; i++) sum += dotPacked4x8EXT(int(a[i]), int(b[i]));
  return sum;
}

float dotRuns(Planes weights, Planes inputs) {
  vec4 w = uintBitsToFloat(weights[2]), a = uintBitsToFloat(inputs[2]);
  float sum = a.x * (w.x * dot16(weights[0], inputs[0]) + w.y * dot16(weights[1], inputs[1]));
  return HAS_OFFSETS ? sum + dot(w.zw, a.zw) : sum;
}
