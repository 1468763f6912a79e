// The body of a shader that fills the Output dst with value(row, col).

void main() {
  uint first = (FOLDED_GROUP * GROUP + THREAD) * OWN, count = min(OWN, dst.total - min(first, dst.total));
  uint row = first / dst.cols, col = first % dst.cols;
  float values[OWN];
  UNROLLED for (uint i = 0; i < OWN; i++) {
    values[i] = 0;
    if (i < count) values[i] = value(row, col);
    if (++col == dst.cols) {
      col = 0;
      row++;
    }
  }
  emit(dst, first, count, values);
}
