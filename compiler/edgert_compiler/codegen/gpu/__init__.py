"""OpenCL kernels for the same graph as the CPU's, and plans that mix the two."""
