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

// addFour takes the same four columns of every stream's row, so that few hidden values are in registers at once.
void addFour(uint four, vec4 weights[STREAMS]) {
  UNROLLED for (uint t = 0; t < TOKENS; t++) {
    vec4 x = hidden[t * FOURS + four];
    UNROLLED for (uint s = 0; s < STREAMS; s++) sums[s * TOKENS + t] += dot(weights[s], x);
  }
}

Address upRow(uint stream, uint col) { return rowAddress(up, stream * dst.cols + col, RANK); }

void multiplyRuns(uint col) {
  ROLLED for (uint run = THREAD % 4; run < RANK / 32; run += 4) {
    Run runs[STREAMS];
    UNROLLED for (uint s = 0; s < STREAMS; s++) runs[s] = unpack(upRow(s, col), run, codebook);
    UNROLLED for (uint word = 0; word < 8; word++) {
      vec4 weights[STREAMS];
      UNROLLED for (uint s = 0; s < STREAMS; s++) weights[s] = decode(runs[s], word);
      addFour(8 * run + word, weights);
    }
  }
}

// Few threads share the whole matrix, so each keeps two loads a stream in flight.
void multiplyFloats(uint col) {
  ROLLED for (uint first = THREAD % 4; first < RANK / 8; first += 8) {
    UNROLLED for (uint n = 0; n < 2; n++) {
      uint eight = min(first + 4 * n, RANK / 8 - 1);
      bool inside = RANK % 64 == 0 || eight == first + 4 * n;
      vec4 lows[STREAMS], highs[STREAMS];
      UNROLLED for (uint s = 0; s < STREAMS; s++) {
        mat2x4 weights = eightAt(upRow(s, col), eight);
        lows[s] = inside ? weights[0] : vec4(0);
        highs[s] = inside ? weights[1] : vec4(0);
      }
      addFour(2 * eight, lows);
      addFour(2 * eight + 1, highs);
    }
  }
}

void main() {
  uint firstCol = gl_WorkGroupID.x * RUN, col = min(firstCol + THREAD / 4, dst.cols - 1);
  activate();
  barrier();
  UNROLLED for (uint n = 0; n < STREAMS * TOKENS; n++) sums[n] = 0;
  if (QUANTISED) {
    multiplyRuns(col);
  } else {
    multiplyFloats(col);
  }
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
