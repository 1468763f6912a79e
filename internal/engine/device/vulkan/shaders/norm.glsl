// The root-mean-square norm of each WIDTH numbers, by a team of LANES threads that keeps them in registers.

layout(constant_id = 1) const uint WIDTH = 1;
layout(constant_id = 2) const uint LANES = 4;
const uint ROUNDS = (WIDTH + LANES * OWN - 1) / (LANES * OWN);

// The shader gives each number, and what to multiply its norm by.
float load(uint group, uint i);
float factor(uint group, uint i);

void normalise(Output dst, float epsilon) {
  uint group = (FOLDED_GROUP * GROUP + THREAD) / LANES, own = THREAD % LANES * OWN;
  uint width = group < dst.total / WIDTH ? WIDTH : 0;
  float values[ROUNDS * OWN], squares = 0;
  UNROLLED for (uint n = 0; n < ROUNDS * OWN; n++) {
    uint i = n / OWN * LANES * OWN + own + n % OWN;
    values[n] = 0;
    if (i < width) values[n] = load(group, i);
    squares += values[n] * values[n];
  }
  float scale = inversesqrt(teamSum(squares, LANES) / WIDTH + epsilon);
  UNROLLED for (uint n = 0; n < ROUNDS; n++) {
    uint first = n * LANES * OWN + own;
    float results[OWN];
    UNROLLED for (uint i = 0; i < OWN; i++) {
      results[i] = 0;
      if (first + i < width) results[i] = values[n * OWN + i] * factor(group, first + i) * scale;
    }
    emit(dst, group * WIDTH + first, min(OWN, width - min(first, width)), results);
  }
}
