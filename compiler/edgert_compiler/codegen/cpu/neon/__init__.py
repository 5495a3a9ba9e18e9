"""The product's inner loops for NEON, as inline assembly.

Left to itself LLVM unrolls these loops until they spill, and on armv7 loads broadcasts in place of multiplying by lane.
"""
