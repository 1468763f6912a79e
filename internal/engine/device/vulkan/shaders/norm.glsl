// The root-mean-square norm of each WIDTH numbers, by a team of LANES threads that keeps them in registers.

layout(constant_id = 1) const uint WIDTH = 1;
layout(constant_id = 2) const uint LANES = 4;
const uint ROUNDS = (WIDTH + LANES * OWN - 1) / (LANES * OWN);
// A thread has this many pieces, of STEP numbers each.
const uint PIECES = ROUNDS * OWN / STEP;

// The shader gives what to multiply the norms of a piece by.
vec4 factor(uint group, uint col);

uint team() { return (FOLDED_GROUP * GROUP + THREAD) / LANES; }
uint pieceStart(uint piece) { return piece * STEP / OWN * LANES * OWN + THREAD % LANES * OWN + piece * STEP % OWN; }
bool inside(Output dst, uint piece) { return team() < dst.total / WIDTH && pieceStart(piece) < WIDTH; }

// Teams and pieces past the end repeat the last, so that no load waits behind a branch.
uint groupOf(Output dst) { return min(team(), dst.total / WIDTH - 1); }
uint colOf(uint piece) { return min(pieceStart(piece), WIDTH - STEP); }

void normalise(Output dst, float epsilon, vec4 pieces[PIECES]) {
  uint group = groupOf(dst);
  float squares = 0;
  UNROLLED for (uint n = 0; n < PIECES; n++) {
    vec4 x = pieces[n];
    squares += pieceStart(n) >= WIDTH ? 0 : BY_FOURS ? dot(x, x) : x.x * x.x;
    pieces[n] *= factor(group, colOf(n));
  }
  float scale = inversesqrt(teamSum(squares, LANES) / WIDTH + epsilon);
  UNROLLED for (uint n = 0; n < PIECES; n += OWN / STEP) {
    float results[OWN];
    UNROLLED for (uint i = 0; i < OWN; i++) results[i] = pieces[n + i / STEP][i % STEP] * scale;
    emit(dst, group * WIDTH + pieceStart(n), inside(dst, n) ? min(OWN, WIDTH - pieceStart(n)) : 0, results);
  }
}
