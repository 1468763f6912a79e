#version 460
// Copies each span's last rows to a ring.

#include "common.glsl"
#include "spans.glsl"

layout(push_constant) uniform Arguments { Ring ring; };

void main() { remember(ring, false); }
