"""Runs Mesa's compiler for the Mali-T860 under QEMU, and reads its listings. `make drivers` sets it up."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2] / "build" / "drivers" / "mali"
BUILDER = ROOT / "build_kernels"
_LISTINGS = ROOT / "listings"
_KERNELS_PER_PROGRAM = 24  # a program has a fixed cost, and Mesa's passes over it grow faster than its size
_GUEST = {
    "LD_PRELOAD": "libpanfrost_noop_drm_shim.so",
    "PAN_GPU_ID": "860",
    "RUSTICL_ENABLE": "panfrost",
    "OCL_ICD_VENDORS": "libRusticlOpenCL.so.1",
    "MESA_SHADER_CACHE_DISABLE": "true",  # a kernel from the cache has no listing
}
_KERNEL = re.compile(r"^__kernel .*?void (\w+)\(.*\) \{\n(?:.*\n)*?\}\n", re.MULTILINE)


@dataclass(frozen=True)
class Compiled:
    """Mesa makes two variants of a kernel. The last is for launches without an offset, as all of edgert's are."""

    listing: str

    @property
    def registers(self) -> int:
        return max(map(int, re.findall(r"(\d+) registers", self.listing)))

    @property
    def spills(self) -> int:
        return max(map(int, re.findall(r"(\d+):\d+ spills:fills", self.listing)))

    @property
    def failed(self) -> bool:
        """The allocator gave up. Mesa builds the kernel all the same, and it computes nonsense."""
        return "Failed to choose spill node" in self.listing or "Gave up allocating" in self.listing

    @property
    def nir(self) -> str:
        """The last variant in Mesa's intermediate form, whose blocks are those of the machine code."""
        return self.listing.rpartition("\nimpl ")[2].partition("\n}\n")[0]

    @property
    def bundles(self) -> list[tuple[int, int]]:
        """For each block, its arithmetic bundles and its load-store bundles."""
        scheduled = self.listing[self.listing.rindex("\nblock0: {") :]
        blocks = [re.findall(r"(?:\t.*\n)+", block) for block in re.findall(r"\{\n((?:\t.*\n|\n)*)\}", scheduled)]
        arithmetic = [sum(bool(re.match(r"\t[a-z]+\.", bundle)) for bundle in block) for block in blocks]
        return [(count, len(block) - count) for count, block in zip(arithmetic, blocks, strict=True)]


def compile_kernels(source: str) -> dict[str, Compiled]:
    """By symbol. Listings are kept by a hash of each kernel's own source."""
    prelude, keys, missing = source.partition("\n__kernel")[0] + "\n", {}, {}
    for match in _KERNEL.finditer(source):
        text = match[0].replace(match[1], "KERNEL", 1)
        keys[match[1]] = key = "k" + hashlib.sha256((prelude + text).encode()).hexdigest()[:24]
        if not (_LISTINGS / key).exists():
            missing[key] = text.replace("KERNEL", key, 1)
    if missing:
        _build(prelude, missing)
    return {symbol: Compiled((_LISTINGS / key).read_text()) for symbol, key in keys.items()}


def _build(prelude: str, kernels: Mapping[str, str]) -> None:
    texts, listings = list(kernels.values()), dict.fromkeys(kernels, "")
    with tempfile.TemporaryDirectory() as folder:
        paths = {first: Path(folder, f"{first}.cl") for first in range(0, len(texts), _KERNELS_PER_PROGRAM)}
        for first, path in paths.items():
            path.write_text(prelude + "".join(texts[first : first + _KERNELS_PER_PROGRAM]))
        settings = [part for name, value in _GUEST.items() for part in ("-E", f"{name}={value}")]
        finished = subprocess.run(
            ["qemu-aarch64", "-cpu", "cortex-a72", "-L", ROOT, *settings, BUILDER, *paths.values()],
            env=os.environ | {"MIDGARD_MESA_DEBUG": "shaderdb,shaders"},  # QEMU's -E would split it at the comma
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace",
        )  # fmt: skip
    if finished.returncode:
        raise RuntimeError(f"Mesa's compiler ended with status {finished.returncode}:\n{finished.stdout[-2000:]}")
    for variant in re.split(r"^shader: ", finished.stdout, flags=re.MULTILINE):
        if name := re.search(r"^impl \w*(k[0-9a-f]{24})", variant, re.MULTILINE):
            listings[name[1]] += variant
    _LISTINGS.mkdir(exist_ok=True)
    for key, listing in listings.items():
        if "SHADER-DB" not in listing:
            raise RuntimeError(f"Mesa's compiler gave no listing for:\n{kernels[key]}")
        draft = _LISTINGS / f"{key}.{os.getpid()}"
        draft.write_text(listing)
        draft.replace(_LISTINGS / key)
