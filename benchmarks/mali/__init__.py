"""OpenCL kernels as Mesa's compiler for the Mali-T860 makes them. No GPU is needed, and nothing is run or timed."""
