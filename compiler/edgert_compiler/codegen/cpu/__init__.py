"""Kernel generators: Python that writes TIR for any target."""
