// The shape of attention, and its cache.
//
// A layer's part of a page has, for each key head, its keys and then its values; and last the indexer's block keys.
// When pages are in RAM, VRAM has frames of the same layout. A position can only be at its own place in its page's
// frame, and it is there if that place's tag is the page's serial number.

layout(constant_id = 1) const uint WIDTH = 8;
layout(constant_id = 2) const uint HEADS = 1;
layout(constant_id = 3) const uint KEY_HEADS = 1;
layout(constant_id = 4) const uint CACHE = F16;
layout(constant_id = 5) const bool GATED = false;
layout(constant_id = 6) const uint INDEX_WIDTH = 8;
layout(constant_id = 7) const uint INDEX_HEADS = 0; // with no indexer
layout(constant_id = 8) const uint BLOCK = 1;
layout(constant_id = 9) const uint BLOCKS = 1;

const uint PAGE = 256;
const uint ROW_BYTES = CACHE == Q8_0 ? WIDTH / 32 * 34 : WIDTH * (CACHE == F32 ? 4 : 2);
const uint VALUE_OFFSET = PAGE * ROW_BYTES, FRAME_BYTES = 2 * KEY_HEADS * VALUE_OFFSET;
const uint BLOCK_KEY_TYPE = CACHE == F32 ? F32 : F16, BLOCK_KEY_BYTES = INDEX_WIDTH * (CACHE == F32 ? 4 : 2);

// The columns of the input, and of the turned queries.
const uint QUERY_STEP = GATED ? 2 * WIDTH : WIDTH, KEYS = HEADS * QUERY_STEP, INDEX_QUERIES = KEYS + 2 * KEY_HEADS * WIDTH;
const uint INPUT_COLS = INDEX_QUERIES + (INDEX_HEADS > 0 ? (INDEX_HEADS + 1) * INDEX_WIDTH : 0);
// A head's partial result is its unscaled output, its highest score and the sum of its weights, padded to fours.
const uint PARTIAL_COLS = WIDTH + 4;

struct Page {
  Address address;
  uint serial, frame;
};

layout(buffer_reference, buffer_reference_align = 16) restrict readonly buffer Pages { Page at[]; };

struct Cache {
  Address spans, pages;
  Address frames, tags; // a tag is a serial number, and the stamp of the last pass that wanted its place
  uint offset, frameCount;
};

Page pageOf(Cache cache, Span span, uint position) { return Pages(cache.pages).at[span.firstPage + position / PAGE]; }
uint placeOf(Cache cache, Page page, uint position) { return page.frame % cache.frameCount * PAGE + position % PAGE; }

// These give the first key head's key.
Address inPage(Cache cache, Page page, uint position) { return page.address + cache.offset + position % PAGE * ROW_BYTES; }
Address inFrame(Cache cache, uint place) { return cache.frames + Address(place / PAGE) * FRAME_BYTES + place % PAGE * ROW_BYTES; }

// findKey prefers a position's frame, if that has it.
Address findKey(Cache cache, Span span, uint position) {
  Page page = pageOf(cache, span, position);
  if (cache.frameCount > 0) {
    uint place = placeOf(cache, page, position);
    if (InWords(cache.tags).at[2 * place] == page.serial) return inFrame(cache, place);
  }
  return inPage(cache, page, position);
}

// A block's key is in the page of its last position, so that a full page never changes.
Address blockKey(Address pages, uint offset, Span span, uint block) {
  uint last = (block + 1) * BLOCK - 1;
  return Pages(pages).at[span.firstPage + last / PAGE].address + offset + last % PAGE / BLOCK * BLOCK_KEY_BYTES;
}

// choices is the number of blocks that a position chooses among, or 0 if it sees them all.
uint choices(uint position) { return INDEX_HEADS > 0 && (position + 1) / BLOCK > BLOCKS ? (position + 1) / BLOCK : 0; }

uint visibleCount(uint position) { return choices(position) > 0 ? BLOCKS * BLOCK + (position + 1) % BLOCK : position + 1; }

// visible is the i-th position that a row attends to.
uint visible(Address chosen, uint row, uint position, uint i) {
  if (choices(position) == 0) return i;
  uint listed = InWords(chosen).at[row * BLOCKS + min(i / BLOCK, BLOCKS - 1)];
  return (i < BLOCKS * BLOCK ? listed : choices(position)) * BLOCK + i % BLOCK;
}

float scaleAt(Address row, uint col) { return unpackHalf2x16(uint(InShorts(row).at[col / 32 * 17])).x; }
uint codesAt(Address row, uint col) { return uint(InShorts(row).at[col / 32 * 17 + 1 + col % 32 / 2]); }

vec2 cachedTwo(Address row, uint col) {
  if (CACHE == F32) return InFloats2(row).at[col / 2];
  if (CACHE == F16) return unpackHalf2x16(InWords(row).at[col / 2]);
  return scaleAt(row, col) * signedBytes(codesAt(row, col)).xy;
}

mat2x4 cachedEight(uint type, Address row, uint col) {
  if (type == F32) return mat2x4(InFloats4(row).at[col / 4], InFloats4(row).at[col / 4 + 1]);
  if (type == F16) {
    uvec4 h = InWords4(row).at[col / 8];
    return mat2x4(unpackHalf2x16(h.x), unpackHalf2x16(h.y), unpackHalf2x16(h.z), unpackHalf2x16(h.w));
  }
  return scaleAt(row, col) * mat2x4(signedBytes(codesAt(row, col) | codesAt(row, col + 2) << 16),
                                    signedBytes(codesAt(row, col + 4) | codesAt(row, col + 6) << 16));
}
