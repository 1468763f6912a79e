// What every shader begins with. Memory is reached by address: Floats(address).at[i].

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require

#define Address uint64_t
#define UNROLLED [[unroll]]
#define ROLLED [[dont_unroll]]

// The largest workgroup that every device allows.
const uint GROUP = 128;
layout(local_size_x = GROUP) in;

// Any power of two from 4 to GROUP. Subgroups are always full.
layout(constant_id = 0) const uint SUBGROUP = 32;
const uint SUBGROUPS = GROUP / SUBGROUP;

#define LANE gl_SubgroupInvocationID
#define THREAD (gl_SubgroupID * SUBGROUP + LANE)
// Long lists of workgroups are folded into two dimensions, and may run past their end.
#define FOLDED_GROUP (gl_WorkGroupID.x + gl_WorkGroupID.y * gl_NumWorkGroups.x)

layout(buffer_reference, buffer_reference_align = 2) buffer Shorts { uint16_t at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer Words2 { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Words4 { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer Floats2 { vec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Floats4 { vec4 at[]; };

// These are for memory that nothing writes during the dispatch. Only they let a driver keep it in the nearest cache, and
// start a load ahead of an earlier store.
layout(buffer_reference, buffer_reference_align = 2) restrict readonly buffer InShorts { uint16_t at[]; };
layout(buffer_reference, buffer_reference_align = 4) restrict readonly buffer InWords { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) restrict readonly buffer InWords2 { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) restrict readonly buffer InWords4 { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4) restrict readonly buffer InFloats { float at[]; };
layout(buffer_reference, buffer_reference_align = 8) restrict readonly buffer InFloats2 { vec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) restrict readonly buffer InFloats4 { vec4 at[]; };

// ggml's numbers for the types.
const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11, Q4_K = 12, Q5_K = 13,
           Q6_K = 14, IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19, IQ4_NL = 20, IQ3_S = 21, IQ2_S = 22, IQ4_XS = 23,
           IQ1_M = 29, BF16 = 30, Q2_0 = 42;

uint ceilDiv(uint n, uint divisor) { return (n + divisor - 1) / divisor; }

// The limit keeps exp finite: not every GPU divides by infinity as IEEE asks.
float sigmoid(float x) { return 1 / (1 + exp(min(-x, 80))); }
vec4 sigmoid(vec4 x) { return 1 / (1 + exp(min(-x, 80))); }
float silu(float x) { return x * sigmoid(x); }
vec4 silu(vec4 x) { return x * sigmoid(x); }

vec4 signedBytes(uint word) { return vec4(ivec4(word << 24, word << 16, word << 8, word) >> 24); }

// toHalves rounds to nearest even. packHalf2x16 need not.
uint toHalves(vec2 x) {
  const uint leastNormal = 0x38800000u, rebias = 0x38000000u, infinity = 0x7c00u;
  uvec2 size = floatBitsToUint(x) & 0x7fffffffu;
  uvec2 normal = min((size - rebias + 0xfffu + (size >> 13 & 1u)) >> 13, infinity), subnormal = uvec2(roundEven(min(abs(x), 1) * 16777216));
  uvec2 halves = mix(normal, subnormal, lessThan(size, uvec2(leastNormal))) | floatBitsToUint(x) >> 31 << 15;
  return halves.x | halves.y << 16;
}

// A quad is four neighbouring lanes, which every subgroup has.
float quadSum(float x) {
  x += subgroupShuffleXor(x, 1);
  return x + subgroupShuffleXor(x, 2);
}

float quadMax(float x) {
  x = max(x, subgroupShuffleXor(x, 1));
  return max(x, subgroupShuffleXor(x, 2));
}
