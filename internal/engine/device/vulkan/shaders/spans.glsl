// The sequences of a batch, and the rings in their states.

struct Span {
  Address state;
  uint first, rows, position, tentative, replay;
  uint firstPage; // in the batch's list of pages
  uint stamp;     // differs from pass to pass
  uint last;      // is 1 for the last span
};

layout(buffer_reference, buffer_reference_align = 8) restrict readonly buffer Spans { Span at[]; };

Span spanOf(Address spans, uint row) {
  uint i = 0;
  while (Spans(spans).at[i].last == 0 && row >= Spans(spans).at[i + 1].first) i++;
  return Spans(spans).at[i];
}

uint positionOf(Span span, uint row) { return span.position + row - span.first; }

// Ring is some columns of a buffer, whose rows before each span are in the span's state.
struct Ring {
  Address spans, source;
  uint sourceCols, offset, rows, cols;
};

// recall reads a column at so many positions before a row's.
float recall(Ring ring, Span span, uint row, uint back, uint col) {
  bool inBatch = row - span.first >= back;
  uint first = inBatch ? (row - back) * ring.sourceCols : (positionOf(span, row) + ring.rows - back) % ring.rows * ring.cols;
  return InFloats(inBatch ? ring.source : span.state + ring.offset).at[first + col];
}

// convolve is the silu of a causal convolution. Each tap lies along the channels.
float convolve(Ring ring, Span span, uint row, uint col, Address taps, uint tapCount, uint dilation) {
  float sum = 0;
  for (uint tap = 0; tap < tapCount; tap++) {
    sum += InFloats(taps).at[tap * ring.cols + col] * recall(ring, span, row, (tapCount - 1 - tap) * dilation, col);
  }
  return silu(sum);
}

// remember copies each span's last rows, or its tentative ones, to its ring. All threads of a dispatch share the work,
// and the dispatch must not read the ring.
void remember(Ring ring, bool onlyTentative) {
  uint threads = gl_NumWorkGroups.x * gl_NumWorkGroups.y * GROUP;
  for (uint s = 0;; s++) {
    Span span = Spans(ring.spans).at[s];
    uint kept = min(onlyTentative ? span.tentative : span.rows, ring.rows);
    for (uint i = FOLDED_GROUP * GROUP + THREAD; i < kept * ring.cols; i += threads) {
      uint row = span.first + span.rows - kept + i / ring.cols, col = i % ring.cols;
      Floats(span.state + ring.offset).at[positionOf(span, row) % ring.rows * ring.cols + col] = InFloats(ring.source).at[row * ring.sourceCols + col];
    }
    if (span.last != 0) break;
  }
}
