"""Tensors whose sizes depend on the data: each such size has a bound when compiling, and a count when running."""
