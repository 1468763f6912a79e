#version 460
// Ends a linear layer: adds the biases to the products, and then activates them or adds them to dst. Without ADDS, the
// products are in dst already.

#include "common.glsl"
#include "output.glsl"

const uint IDENTITY = 0, GELU_TANH = 1, GELU_ERF = 2;
layout(constant_id = 1) const uint ACTIVATION = IDENTITY;
layout(constant_id = 2) const bool ADDS = false;

layout(push_constant) uniform Arguments {
  Address dst, products, biases;
  uint cols, total;
};

// normalBelow is the normal distribution, by formula 7.1.26 of Abramowitz and Stegun. It is off by less than 1e-7.
vec4 normalBelow(vec4 x) {
  vec4 z = abs(x) * 0.70710678, t = 1 / (1 + 0.3275911 * z);
  vec4 tail = 0.5 * exp(-z * z) * t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return mix(1 - tail, tail, lessThan(x, vec4(0)));
}

void main() {
  uint at = (FOLDED_GROUP * GROUP + THREAD) * STEP;
  if (at >= total) return;
  vec4 x = reload(dst, at) + load(biases, at % cols);
  if (ADDS) x += load(products, at);
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  if (ACTIVATION == GELU_TANH) x *= sigmoid(1.5957691216 * (x + 0.044715 * x * x * x));
  if (ACTIVATION == GELU_ERF) x *= normalBelow(x);
  store(dst, at, x);
}
