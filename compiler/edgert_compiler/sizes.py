"""Whole-number arithmetic on sizes."""


def ceil_div(size: int, part: int) -> int:
    return -(-size // part)


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit
