"""Links compiled kernels into a shared object for any target, with the linker in the ziglang package."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import ziglang

from edgert.errors import Error

_MATH = """exp exp2 exp10 log log2 log10 log1p pow sqrt erf sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
atanh floor ceil trunc round rint nearbyint roundeven fmod fma fmin fmax ldexp sincos"""
_LONG_ARITHMETIC = "ldivmod uldivmod l2f ul2f l2d ul2d f2lz f2ulz d2lz d2ulz unwind_cpp_pr0 unwind_cpp_pr1"
# What generated code may call. Linking against stand-ins for these libraries makes anything else an error here, and
# not on the board.
_LIBRARIES = {
    "libc.so.6": ["memcpy", "memmove", "memset"]
    + [f"__aeabi_mem{name}{align}" for name in ("cpy", "move", "set", "clr") for align in ("", "4", "8")],
    "libm.so.6": [name + suffix for name in _MATH.split() for suffix in ("", "f")],
    # For armv7. Every system with glibc's threads has this library.
    "libgcc_s.so.1": [f"__aeabi_{name}" for name in _LONG_ARITHMETIC.split()],
}
# Segments of 64 KiB load with any page size; the Pi 5's is 16 KiB.
_OPTIONS = ("-zdefs", "-znow", "-znoexecstack", "-zmax-page-size=65536", "--strip-debug", "--gc-sections")
_MACHINES = {
    "x86_64": ["-m", "elf_x86_64"],
    # A Cortex-A53 can load from a wrong address after an `adrp` in a page's last two words.
    "aarch64": ["-m", "aarch64linux", "--fix-cortex-a53-843419"],
    "armv7l": ["-m", "armelf_linux_eabi"],
}


def link(modules: list[Any], exports: set[str], architecture: str) -> bytes:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def lld(*arguments: str) -> subprocess.CompletedProcess[str]:
            zig = Path(ziglang.__file__).with_name("zig")
            command = [str(zig), "ld.lld", "-shared", *_MACHINES[architecture], *arguments]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

        objects = [f"core{number}.o" for number in range(len(modules))]
        for module, name in zip(modules, objects, strict=True):
            module.write_to_file(str(folder / name))
        for library, symbols in _LIBRARIES.items():
            (folder / "symbols").write_text("".join(f"{symbol} = .;\n" for symbol in symbols))
            lld("-soname", library, "symbols", "-o", library).check_returncode()
        (folder / "exports").write_text(f"{{ global: {'; '.join(sorted(exports))}; local: *; }};")
        result = lld(*_OPTIONS, "--version-script=exports", *objects, "--as-needed", *_LIBRARIES, "-o", "kernels.so")
        if result.returncode:
            raise Error(f"The model needs a function that boards do not have:\n{result.stderr}")
        return (folder / "kernels.so").read_bytes()
