#version 450

layout(local_size_x = 64) in;

// The sums may be written over either input.
layout(binding = 0) buffer Left { uint left[]; };
layout(binding = 1) buffer Right { uint right[]; };
layout(binding = 2) buffer Sums { uint sums[]; };

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < sums.length()) sums[i] = left[i] + right[i];
}
