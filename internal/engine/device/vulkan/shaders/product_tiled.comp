#version 460
// Multiplies a tile of 64 rows by 32 tokens. Slices of both are unpacked into shared memory once, and each thread
// keeps the sums of four rows by four tokens.

#include "common.glsl"
#include "weights.glsl"
#include "product.glsl"

const uint ROWS = 64, ROW_STEP = ROWS / 4, TOKEN_STEP = GROUP / ROW_STEP;
// A slice is two runs of three planes, or eight fours of floats. The padding keeps stores in different banks.
const uint DEPTH = 8;
shared uvec4 weightSlice[DEPTH][ROWS + 1], inputSlice[DEPTH][TOKENS + 1];
shared Address inputs[TOKENS];

vec4 sums[4]; // by row, then token

void addRuns(uint first, uint row, uint token) {
  uint runs = cols / 32, side = THREAD % 2, run = min(first + side, runs - 1);
  Planes loaded = weightRun(weightRow(THREAD / 2), run);
  if (first + side >= runs) loaded[2] = uvec4(0);
  UNROLLED for (uint p = 0; p < 3; p++) weightSlice[3 * side + p][THREAD / 2] = loaded[p];
  if (THREAD < 2 * TOKENS) {
    loaded = inputRun(inputs[THREAD / 2], run);
    UNROLLED for (uint p = 0; p < 3; p++) inputSlice[3 * side + p][THREAD / 2] = loaded[p];
  }
  barrier();
  ROLLED for (uint p = 0; p < 6; p += 3) {
    uvec4 a[4][3];
    UNROLLED for (uint j = 0; j < 4; j++) {
      uint t = token + j * TOKEN_STEP;
      a[j] = Planes(inputSlice[p][t], inputSlice[p + 1][t], inputSlice[p + 2][t]);
    }
    UNROLLED for (uint i = 0; i < 4; i++) {
      uint r = row + i * ROW_STEP;
      Planes w = Planes(weightSlice[p][r], weightSlice[p + 1][r], weightSlice[p + 2][r]);
      UNROLLED for (uint j = 0; j < 4; j++) sums[i][j] += dotRuns(w, a[j]);
    }
  }
}

void addFloats(uint first, uint row, uint token) {
  uint side = THREAD % DEPTH;
  ROLLED for (uint r = THREAD / DEPTH; r < ROWS; r += GROUP / DEPTH) weightSlice[side][r] = floatBitsToUint(fourWeights(weightRow(r), first + side));
  ROLLED for (uint t = THREAD / DEPTH; t < TOKENS; t += GROUP / DEPTH) inputSlice[side][t] = floatBitsToUint(fourInputs(inputs[t], first + side));
  barrier();
  ROLLED for (uint k = 0; k < DEPTH; k++) {
    vec4 a[4];
    UNROLLED for (uint j = 0; j < 4; j++) a[j] = uintBitsToFloat(inputSlice[k][token + j * TOKEN_STEP]);
    UNROLLED for (uint i = 0; i < 4; i++) {
      vec4 w = uintBitsToFloat(weightSlice[k][row + i * ROW_STEP]);
      UNROLLED for (uint j = 0; j < 4; j++) sums[i][j] += dot(w, a[j]);
    }
  }
}

void main() {
  if (!locate(ROWS)) return;
  if (THREAD < TOKENS) inputs[THREAD] = inputRow(THREAD);
  uint row = THREAD % ROW_STEP, token = THREAD / ROW_STEP;
  UNROLLED for (uint i = 0; i < 4; i++) sums[i] = vec4(0);
  for (uint col = 0; col < cols; col += QUANTISED ? 64 : 4 * DEPTH) {
    barrier();
    if (QUANTISED) {
      addRuns(col / 32, row, token);
    } else {
      addFloats(col / 4, row, token);
    }
  }
  ROLLED for (uint j = 0; j < 4; j++) {
    uint t = token + j * TOKEN_STEP, first = outputRow(t);
    UNROLLED for (uint i = 0; i < 4; i++) {
      if (wanted(row + i * ROW_STEP, t)) Floats(dst).at[first + row + i * ROW_STEP] = sums[i][j];
    }
  }
}
