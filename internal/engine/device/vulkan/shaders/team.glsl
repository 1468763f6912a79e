// Sums across threads. The whole workgroup must call these together.

shared uint bySubgroup[SUBGROUPS];

// teamSum adds x over each run of lanes threads, which is a power of two.
float teamSum(float x, uint lanes) {
  if (lanes < SUBGROUP) {
    UNROLLED for (uint step = 1; step < SUBGROUP; step *= 2) {
      if (step < lanes) x += subgroupShuffleXor(x, step);
    }
    return x;
  }
  x = subgroupAdd(x);
  if (lanes == SUBGROUP) return x;
  barrier();
  if (LANE == 0) bySubgroup[gl_SubgroupID] = floatBitsToUint(x);
  barrier();
  uint count = lanes / SUBGROUP, first = gl_SubgroupID & ~(count - 1);
  float sum = 0;
  for (uint i = 0; i < count; i++) sum += uintBitsToFloat(bySubgroup[first + i]);
  return sum;
}

// sumBefore adds x over the workgroup's earlier threads.
uint sumBefore(uint x) {
  uint before = subgroupExclusiveAdd(x);
  barrier();
  if (LANE == SUBGROUP - 1) bySubgroup[gl_SubgroupID] = before + x;
  barrier();
  for (uint i = 0; i < gl_SubgroupID; i++) before += bySubgroup[i];
  return before;
}
