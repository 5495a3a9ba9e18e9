"""aarch64 code avoids the sequences of Cortex-A53 errata 835769 and 843419, which no emulator gets wrong."""

import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np

from edgert_cli.machines.cross import build_runner, zig_target
from edgert_compiler.codegen.common.linker import link
from edgert_compiler.codegen.common.llvm import KernelModule
from edgert_compiler.targets.cpus import TARGETS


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


def test_the_linker_moves_a_load_that_follows_an_adrp_at_a_pages_end(tmp_path):
    lines = [".globl f", ".balign 4096", "f: .space 4088", "adrp x0, v", "ldr x1, [x2]", "ldr x0, [x0, :lo12:v]", "ret"]
    (tmp_path / "f.s").write_text("\n".join([*lines, ".data", ".balign 8", "v: .quad 0", ""]))

    def build(output, *flags):
        command = [sys.executable, "-m", "ziglang", "cc", *zig_target("aarch64"), *flags, "f.s", "-o", output]
        subprocess.run(command, cwd=tmp_path, check=True)

    build("plain.so", "-shared", "-nostdlib")

    assert hazards((tmp_path / "plain.so").read_bytes()) == [843419]
    assert hazards(link([SimpleNamespace(write_to_file=lambda path: build(path, "-c"))], {"f"}, "aarch64")) == []


def test_a_kernels_long_multiply_add_never_follows_a_load():
    module = KernelModule(TARGETS["rpi3"], TARGETS["rpi3"].cores[0])
    name = module.function("f", ["int64"], 0, lambda data: data.store(0, data.load(0) * data.load(1) + data.load(2)))

    library = link([module.compile()], {name}, "aarch64")

    assert any(is_long_multiply_add(words).any() for _, words in code_of(library))
    assert hazards(library) == []


def test_the_cross_built_runner_avoids_both():
    runner = build_runner("aarch64").read_bytes()

    assert hazards(runner) == []
    # Only the C library's start-up code takes a page's address, and its stubs, whose x16 is never at a page's end.
    assert sum((is_adrp(words) & (words & 31 != 16)).sum() for _, words in code_of(runner)) < 10
