// The parts of a mixture's result.

layout(constant_id = 5) const uint USED = 1;

struct Mixture {
  Address sharedResult, scores, results, weights;
  Address missed; // the CPU's sum, or 0
  uint scoreCols;
};

// combined adds up the shared expert, the experts that the GPU has, and the CPU's sum of the others. It has no branch,
// so that all its loads are in flight together.
vec4 combined(Mixture m, uint width, uint row, uint col) {
  uint at = row * width + col;
  vec4 missed = load(m.missed == 0 ? m.sharedResult : m.missed, at);
  vec4 sum = load(m.sharedResult, at) * sigmoid(InFloats(m.scores).at[row * m.scoreCols]);
  UNROLLED for (uint i = 0; i < USED; i++) {
    float weight = InFloats(m.weights).at[row * USED + i];
    // An absent expert's result is undefined, and may not be finite.
    sum += weight * mix(vec4(0), load(m.results, (row * USED + i) * width + col), bvec4(weight != 0));
  }
  return m.missed == 0 ? sum : sum + missed;
}
