#version 460
// Turns each head in place. A thread takes one pair.

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Address x, turns; // a row of turns has each pair's cosine, and then each one's sine
  uint pairs, heads, total;
};

void main() {
  uint n = FOLDED_GROUP * GROUP + THREAD, head = n / pairs, pair = n % pairs;
  if (n >= total) return;
  uint at = 2 * pairs * head + pair, turn = 2 * pairs * (head / heads) + pair;
  float a = Floats(x).at[at], b = Floats(x).at[at + pairs];
  float cosine = InFloats(turns).at[turn], sine = InFloats(turns).at[turn + pairs];
  Floats(x).at[at] = a * cosine - b * sine;
  Floats(x).at[at + pairs] = b * cosine + a * sine;
}
