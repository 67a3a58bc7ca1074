#version 450

layout(local_size_x = 64) in;

layout(binding = 0) readonly buffer Inputs { uint inputs[]; };
layout(binding = 1) readonly buffer Weights { uint weights[]; };
layout(binding = 2) writeonly buffer Outputs { uint outputs[]; };

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < outputs.length()) outputs[i] = inputs[i] * weights[i] + i;
}
