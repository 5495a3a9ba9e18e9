"""Proves compiled programs against the source model."""
