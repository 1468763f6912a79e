// Activations are written as floats and, so that no product needs a dispatch to round them, as int8 too.
//
// A row of n runs of 32 values is three planes of n uvec4s, which neighbouring threads read side by side: each run's
// first 16 codes; its last 16; and its scale twice, then the sums of its halves.

struct Output {
  Address floats, runs; // either may be 0
  uint cols, total;
};

// Each thread writes this many values, so that a quad holds a run.
const uint OWN = 8;

// A shader loads STEP numbers at a time: four if every row is whole fours, and otherwise one, which then fills the vector.
layout(constant_id = 12) const bool BY_FOURS = false;
const uint STEP = BY_FOURS ? 4 : 1;

vec4 load(Address floats, uint i) { return BY_FOURS ? InFloats4(floats).at[i / 4] : vec4(InFloats(floats).at[i]); }

// reload is for memory that the shader also writes.
vec4 reload(Address floats, uint i) { return BY_FOURS ? Floats4(floats).at[i / 4] : vec4(Floats(floats).at[i]); }

void store(Address floats, uint i, vec4 value) {
  if (BY_FOURS) {
    Floats4(floats).at[i / 4] = value;
  } else {
    Floats(floats).at[i] = value.x;
  }
}

struct Rounded {
  uvec2 codes;
  float scale, sum;
};

uint packBytes(ivec4 x) { return uint(x.x & 255 | (x.y & 255) << 8 | (x.z & 255) << 16 | x.w << 24); }

// roundRun rounds a quad's values to int8, and returns this thread's share.
Rounded roundRun(vec4 low, vec4 high) {
  vec4 sizes = max(abs(low), abs(high));
  float largest = quadMax(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))), factor = 127 / max(largest, 1e-30);
  low = roundEven(low * factor);
  high = roundEven(high * factor);
  return Rounded(uvec2(packBytes(ivec4(low)), packBytes(ivec4(high))), largest * (1.0 / 127), dot(low + high, vec4(1)));
}

// emit writes the first count values from index on. A quad calls it together.
void emit(Output o, uint index, uint count, float values[OWN]) {
  vec4 low = vec4(values[0], values[1], values[2], values[3]), high = vec4(values[4], values[5], values[6], values[7]);
  if (o.floats != 0) {
    if (count == OWN && index % 4 == 0) {
      Floats4(o.floats).at[index / 4] = low;
      Floats4(o.floats).at[index / 4 + 1] = high;
    } else {
      UNROLLED for (uint i = 0; i < OWN; i++) {
        if (i < count) Floats(o.floats).at[index + i] = values[i];
      }
    }
  }
  if (o.runs == 0) return;
  Rounded r = roundRun(low, high);
  float halfSum = r.sum + subgroupShuffleXor(r.sum, 1);
  if (count == 0) return;
  uint runs = o.cols / 32, run = index / 32, quarter = index / OWN % 4;
  uint at = run / runs * 2 * runs + run;
  Words2(o.runs).at[2 * (at + quarter / 2 * runs) + quarter % 2] = r.codes;
  Floats(o.runs).at[4 * (at + 2 * runs) + quarter / 2 + quarter % 2 * 2] = quarter % 2 == 0 ? r.scale : r.scale * halfSum;
}
