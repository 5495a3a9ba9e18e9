"""aarch64 code avoids the sequences of Cortex-A53 errata 835769 and 843419, which no emulator gets wrong."""

import subprocess
import sys
from types import SimpleNamespace

from edgert_cli.machines.cross import build_runner, zig_target
from edgert_compiler.codegen.common.linker import link
from edgert_compiler.codegen.common.llvm import KernelModule
from edgert_compiler.targets.cpus import TARGETS
from kernels.errata import assert_safe_in_any_layout, code_of, hazards, is_long_multiply_add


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
    assert_safe_in_any_layout(build_runner("aarch64").read_bytes())
