#version 460
// Adds up a mixture: the shared expert, the experts that the GPU has, and the CPU's sum of the others if there is one.

#include "common.glsl"
#include "output.glsl"

layout(push_constant) uniform Arguments {
  Output dst;
  Address sharedResult, scores, results, weights, missed;
  uint scoreCols, used;
};

float value(uint row, uint col) {
  uint at = row * dst.cols + col;
  float sum = Floats(sharedResult).at[at] * sigmoid(Floats(scores).at[row * scoreCols]);
  for (uint choice = row * used; choice < (row + 1) * used; choice++) {
    float weight = Floats(weights).at[choice];
    if (weight != 0) sum += weight * Floats(results).at[choice * dst.cols + col];
  }
  return missed == 0 ? sum : sum + Floats(missed).at[at];
}

#include "map.glsl"
