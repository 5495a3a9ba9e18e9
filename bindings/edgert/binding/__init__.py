"""The thin binding: libedgert with tensors and errors in Python's terms."""
