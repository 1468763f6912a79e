// The body of a shader that fills the Output dst with value(row, col), which gives the STEP numbers from there on.

void main() {
  uint first = (FOLDED_GROUP * GROUP + THREAD) * OWN;
  float values[OWN];
  UNROLLED for (uint i = 0; i < OWN; i += STEP) {
    // Threads past the end repeat the last numbers, so that no load waits behind a branch.
    uint at = min(first + i, dst.total - STEP);
    vec4 numbers = vec4(value(at / dst.cols, at % dst.cols));
    UNROLLED for (uint n = 0; n < STEP; n++) values[i + n] = numbers[n];
  }
  emit(dst, first, min(OWN, dst.total - min(first, dst.total)), values);
}
