
// Appended to common.glsl, this builds subgroups of 32 or 64 lanes out of lavapipe's of 8, here called parts.
//
// Lavapipe runs a workgroup's parts in turn, and its barrier only passes the turn to the next. So the parts of a
// subgroup, which all take the same path, can trade values through shared memory whatever the other subgroups do. The
// workgroup's own barrier then has to count arrivals.

const uint PART = 8;
shared uint traded[GROUP], arrivals, departures;
uint arrivalsDue = 0;

uint wideThread() { return gl_SubgroupID * PART + gl_SubgroupInvocationID; }
uint wideFirst() { return wideThread() & ~(SUBGROUP - 1); }

void trade(uint x) {
  barrier();
  traded[wideThread()] = x;
  barrier();
}

uint wideShuffle(uint x, uint lane) {
  trade(x);
  return traded[wideFirst() + lane];
}

float wideShuffle(float x, uint lane) { return uintBitsToFloat(wideShuffle(floatBitsToUint(x), lane)); }

// Neighbours within a part trade directly, since they may be on a path that other parts don't take.
#define WIDE_XOR(TYPE)                                             \
  TYPE wideShuffleXor(TYPE x, uint mask) {                         \
    if (mask < PART) return subgroupShuffleXor(x, mask);           \
    return wideShuffle(x, (wideThread() ^ mask) & (SUBGROUP - 1)); \
  }
WIDE_XOR(uint)
WIDE_XOR(float)

#define PLUS(a, b) (a + b)
#define WIDE_REDUCTION(TYPE, NAME, WITHIN_PART, COMBINE, TO_BITS, FROM_BITS)                           \
  TYPE NAME(TYPE x) {                                                                                  \
    trade(TO_BITS(WITHIN_PART(x)));                                                                    \
    x = FROM_BITS(traded[wideFirst()]);                                                                \
    for (uint i = PART; i < SUBGROUP; i += PART) x = COMBINE(x, FROM_BITS(traded[wideFirst() + i]));   \
    return x;                                                                                          \
  }
WIDE_REDUCTION(float, wideAdd, subgroupAdd, PLUS, floatBitsToUint, uintBitsToFloat)
WIDE_REDUCTION(float, wideMax, subgroupMax, max, floatBitsToUint, uintBitsToFloat)
WIDE_REDUCTION(uint, wideAdd, subgroupAdd, PLUS, uint, uint)
WIDE_REDUCTION(uint, wideMax, subgroupMax, max, uint, uint)
WIDE_REDUCTION(uint, wideMin, subgroupMin, min, uint, uint)

uint wideExclusiveAdd(uint x) {
  uint before = subgroupExclusiveAdd(x);
  trade(subgroupAdd(x));
  for (uint i = wideFirst(); i + PART <= wideThread(); i += PART) before += traded[i];
  return before;
}

void wideBarrier() {
  arrivalsDue += GROUP;
  atomicAdd(arrivals, 1);
  do barrier();
  while (atomicAdd(arrivals, 0) < arrivalsDue);
}

void wideMain();

// Lavapipe ends a workgroup with its last part, so a part that has returned goes on passing the turn.
void main() {
  arrivals = 0;
  departures = 0;
  barrier();
  wideMain();
  atomicAdd(departures, 1);
  do barrier();
  while (atomicAdd(departures, 0) < GROUP);
}

#define main wideMain
#define barrier wideBarrier
#define gl_SubgroupID (wideThread() / SUBGROUP)
#define gl_SubgroupInvocationID (wideThread() & (SUBGROUP - 1))
#define subgroupShuffle wideShuffle
#define subgroupShuffleXor wideShuffleXor
#define subgroupAdd wideAdd
#define subgroupMax wideMax
#define subgroupMin wideMin
#define subgroupExclusiveAdd wideExclusiveAdd
