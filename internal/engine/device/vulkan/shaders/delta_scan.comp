#version 460
// Takes DeltaNet's matrices through a span's rows. The numbers that make one output lie together, and a team keeps
// them in registers, so the state is read and written once however long the span is.

#include "common.glsl"
#include "spans.glsl"
#include "team.glsl"
#include "delta.glsl"

layout(constant_id = 4) const uint LANES = 4; // at most SUBGROUP

layout(push_constant) uniform Arguments {
  Ring history, journal;
  Address prepared, dst;
  uint stateOffset;
};

const uint OWN = (WIDTH + LANES - 1) / LANES, COLS = VALUE_HEADS * WIDTH;

float state[OWN];
uint lane, col;

bool inside(uint n) { return WIDTH % LANES == 0 || n * LANES + lane < WIDTH; }

float element(Address vector, uint first, uint n) { return inside(n) ? InFloats(vector).at[first + n * LANES + lane] : 0; }

void update(Address note) {
  uint head = col / WIDTH, factors = KEY_HEADS * WIDTH + COLS + 2 * head;
  float decay = InFloats(note).at[factors], key[OWN], known = 0;
  UNROLLED for (uint n = 0; n < OWN; n++) {
    key[n] = element(note, head % KEY_HEADS * WIDTH, n);
    state[n] *= decay;
    known += state[n] * key[n];
  }
  float change = InFloats(note).at[factors + 1] * (InFloats(note).at[KEY_HEADS * WIDTH + col] - teamSum(known, LANES));
  UNROLLED for (uint n = 0; n < OWN; n++) state[n] += change * key[n];
}

void main() {
  remember(history, false);
  Span span = Spans(history.spans).at[gl_WorkGroupID.y];
  uint team = (gl_WorkGroupID.x * GROUP + THREAD) / LANES;
  lane = THREAD % LANES;
  col = min(team, COLS - 1);
  Address matrices = span.state + stateOffset;
  UNROLLED for (uint n = 0; n < OWN; n++) state[n] = inside(n) ? Floats(matrices).at[col * WIDTH + n * LANES + lane] : 0;
  for (uint position = span.position - span.replay; position < span.position; position++) {
    update(span.state + journal.offset + 4 * (position % journal.rows * journal.cols));
  }
  for (uint i = 0;; i++) {
    if (i == span.rows - span.tentative && team < COLS) {
      UNROLLED for (uint n = 0; n < OWN; n++) {
        if (inside(n)) Floats(matrices).at[col * WIDTH + n * LANES + lane] = state[n];
      }
    }
    if (i == span.rows) break;
    Address queries = prepared + 4 * (span.first + i) * PREPARED_COLS;
    update(queries + 4 * KEY_HEADS * WIDTH);
    float sum = 0;
    UNROLLED for (uint n = 0; n < OWN; n++) sum += state[n] * element(queries, col / WIDTH % KEY_HEADS * WIDTH, n);
    sum = teamSum(sum, LANES);
    if (lane == 0 && team < COLS) Floats(dst).at[(span.first + i) * COLS + col] = sum;
  }
}
