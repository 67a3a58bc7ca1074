#version 450

layout(local_size_x = 64) in;

// Each is stored row by row. The product has kRows rows, which gives all the other lengths.
layout(binding = 0) readonly buffer Left { uint left[]; };
layout(binding = 1) readonly buffer Right { uint right[]; };
layout(binding = 2) writeonly buffer Product { uint product[]; };

const uint kRows = 32;

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i >= product.length()) return;
  uint columns = product.length() / kRows;
  uint depth = left.length() / kRows;
  uint sum = 0;
  for (uint k = 0; k < depth; ++k) sum += left[i / columns * depth + k] * right[k * columns + i % columns];
  product[i] = sum;
}
