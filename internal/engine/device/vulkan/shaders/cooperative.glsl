// What the shaders for the GPU's matrix units share. They have constants M, N and K for the units' shape. Factors are
// float16, and reach the units through shared memory a slice at a time. Sums are float32.

#define Left coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// A slice has ROWS of DEPTH numbers, and two threads fill each row.
const uint ROWS = GROUP / 2, DEPTH = 64;
// In uvec4s, with one of padding, which keeps rows in different banks.
const uint STRIDE = DEPTH / 8 + 1;
const float LARGEST_HALF = 65504;

uvec2 fourHalves(vec4 v) { return uvec2(packFloat2x16(f16vec2(v.xy)), packFloat2x16(f16vec2(v.zw))); }
uvec4 eightHalves(vec4 low, vec4 high) { return uvec4(fourHalves(low), fourHalves(high)); }
