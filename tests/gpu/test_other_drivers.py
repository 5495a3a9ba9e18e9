"""Every family on two more drivers: Mesa's rusticl, which is also a Mali's, and Intel's."""

import json
import os
import platform
import subprocess
from pathlib import Path

import pytest

from edgert.binding import native
from gpu.families import every_family
from gpu.harness import compiled
from kernels.harness import imported
from support import ROOT, need, need_program

RUNNER = Path(native.FOLDER, "edgert-run")


@pytest.fixture(scope="module", params=[False, True], ids=["fp32", "fp16"])
def bundle(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    compiled(imported(every_family(), folder), folder / "bundle.tar", half=request.param, with_cpu=True)
    return folder / "bundle.tar"


def driver_folder(name):
    folder = ROOT / "build/drivers" / name
    need(folder.exists(), f"build/drivers/{name} is absent; `make drivers` makes it")
    return folder


def checked_on(bundle, *wrapper, **environment):
    """Loading compares the outputs with ONNX Runtime's, and `--compare` each step with the CPU's."""
    reports = {}
    for options in ([], ["--compare"]):
        command = [*wrapper, RUNNER, "--json", "--device=opencl", *options, bundle]
        finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        reports |= json.loads(finished.stdout)
    return reports["device_name"]


def test_rusticl(bundle):
    # Mesa looks for its OpenCL library under /usr/lib, and needs a newer libc than the system's.
    over_usr = ["sh", "-c", 'mount --bind "$0/usr/lib" /usr/lib && exec "$@"', driver_folder("rusticl")]
    settings = {"RUSTICL_ENABLE": "llvmpipe", "OCL_ICD_VENDORS": "libRusticlOpenCL.so.1"}

    assert "llvmpipe" in checked_on(
        bundle, need_program("unshare"), "--map-root-user", "--mount", *over_usr, **settings
    )


if platform.machine() == "x86_64":

    def test_intels_runtime(bundle):
        library = driver_folder("intel") / "lib/libintelocl.so"

        assert "pthread" not in checked_on(bundle, OCL_ICD_VENDORS=str(library)), "that is PoCL"
