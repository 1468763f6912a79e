#version 460
// Does for a few tokens what streams_low.comp, the product with Up and streams_mean.comp do for many. A workgroup makes
// one run of the mean, and a quad one number of it, from that number's row of Up in each stream.

#include "common.glsl"
#include "output.glsl"
#include "weights.glsl"

layout(constant_id = 4) const uint TOKENS = 1;
layout(constant_id = 5) const uint RANK = 8; // a multiple of eight
layout(constant_id = 6) const uint STREAMS = 1;

layout(push_constant) uniform Arguments {
  Output dst;
  Address low, gates, normed, up, codebook;
  uint lowCols, tokens;
};

const uint RUN = GROUP / 4, FOURS = RANK / 4;

shared vec4 hidden[TOKENS * FOURS];
shared float means[TOKENS * RUN];

float sums[STREAMS * TOKENS];

// Tokens past the end repeat the last.
uint rowOf(uint token) { return min(gl_WorkGroupID.y * TOKENS + token, tokens - 1); }
bool real(uint token) { return token < TOKENS && gl_WorkGroupID.y * TOKENS + token < tokens; }

float lowered(uint token, uint col) { return InFloats(low).at[rowOf(token) * lowCols + col] / STREAMS; }

// Every workgroup makes all the hidden values, which is quicker than to wait for another dispatch.
void activate() {
  for (uint i = THREAD; i < TOKENS * FOURS; i += GROUP) {
    uint token = i / FOURS, col = i % FOURS * 4;
    hidden[i] = silu(vec4(lowered(token, col), lowered(token, col + 1), lowered(token, col + 2), lowered(token, col + 3)));
  }
  uint token = THREAD / STREAMS, stream = THREAD % STREAMS;
  if (gl_WorkGroupID.x == 0 && lowCols > RANK && real(token)) {
    Floats(gates).at[rowOf(token) * STREAMS + stream] = 2 * sigmoid(lowered(token, RANK + stream));
  }
}

void addFour(uint stream, uint four, vec4 weights) {
  UNROLLED for (uint t = 0; t < TOKENS; t++) sums[stream * TOKENS + t] += dot(weights, hidden[t * FOURS + four]);
}

void multiply(uint col) {
  UNROLLED for (uint n = 0; n < STREAMS * TOKENS; n++) sums[n] = 0;
  if (QUANTISED) {
    ROLLED for (uint run = THREAD % 4; run < RANK / 32; run += 4) {
      UNROLLED for (uint s = 0; s < STREAMS; s++) {
        Run r = unpack(rowAddress(up, s * dst.cols + col, RANK), run, codebook);
        UNROLLED for (uint w = 0; w < 8; w++) addFour(s, 8 * run + w, decode(r, w));
      }
    }
    return;
  }
  // Few threads share the whole matrix, so each keeps two loads a stream in flight.
  ROLLED for (uint first = THREAD % 4; first < RANK / 8; first += 8) {
    uint second = min(first + 4, RANK / 8 - 1);
    UNROLLED for (uint s = 0; s < STREAMS; s++) {
      Address row = rowAddress(up, s * dst.cols + col, RANK);
      mat2x4 a = eightAt(row, first), b = eightAt(row, second);
      if (RANK % 64 != 0 && second != first + 4) b = mat2x4(0);
      addFour(s, 2 * first, a[0]);
      addFour(s, 2 * first + 1, a[1]);
      addFour(s, 2 * second, b[0]);
      addFour(s, 2 * second + 1, b[1]);
    }
  }
}

void main() {
  uint firstCol = gl_WorkGroupID.x * RUN, col = min(firstCol + THREAD / 4, dst.cols - 1);
  activate();
  barrier();
  multiply(col);
  UNROLLED for (uint t = 0; t < TOKENS; t++) {
    float sum = 0;
    UNROLLED for (uint s = 0; s < STREAMS; s++) {
      sum += sigmoid(quadSum(sums[s * TOKENS + t])) * InFloats(normed).at[(rowOf(t) * STREAMS + s) * dst.cols + col];
    }
    if (THREAD % 4 == 0) means[t * RUN + THREAD / 4] = sum / STREAMS;
  }
  barrier();

  // Now a quad takes one token's run.
  uint token = THREAD / 4, own = firstCol + THREAD % 4 * OWN;
  float values[OWN];
  UNROLLED for (uint i = 0; i < OWN; i++) values[i] = means[THREAD * OWN % (TOKENS * RUN) + i];
  emit(dst, rowOf(token) * dst.cols + own, real(token) ? min(OWN, dst.cols - min(own, dst.cols)) : 0, values);
}
