"""Finds the sequences of Cortex-A53 errata 835769 and 843419 in an aarch64 ELF file."""

import struct

import numpy as np


def code_of(elf):
    """The address and the words of each executable section."""
    (table,), (size, count) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<HH", elf, 58)
    sections = (struct.unpack_from("<8x4Q", elf, table + n * size) for n in range(count))
    return [(at, np.frombuffer(elf, "<u4", length // 4, offset)) for flags, at, offset, length in sections if flags & 4]


def touches_memory(words):
    return words & 0x0A000000 == 0x08000000


def is_adrp(words):
    return words & 0x9F000000 == 0x90000000


def is_long_multiply_add(words):
    return (words >> 24 == 0x9B) & np.isin(words >> 21 & 7, (0, 1, 5)) & (words >> 10 & 31 != 31)


def hazards(elf):
    found = []
    for start, words in code_of(elf):
        found += [835769] * int((touches_memory(words[:-1]) & is_long_multiply_add(words[1:])).sum())
        for n in np.flatnonzero(is_adrp(words[:-2]) & touches_memory(words[1:-1])):
            later = words[n + 2 : n + 4]
            based_on_it = (later & 0x3B000000 == 0x39000000) & (later >> 5 & 31 == words[n] & 31)
            found += [843419] * bool((start + 4 * n) % 4096 >= 4088 and based_on_it.any())
    return found


def assert_safe_in_any_layout(elf):
    """Only start-up code may take a page's address, and the linker's stubs, whose x16 is never at a page's end."""
    assert hazards(elf) == []
    assert sum((is_adrp(words) & (words & 31 != 16)).sum() for _, words in code_of(elf)) < 10
