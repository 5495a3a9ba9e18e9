"""An OpenCL device, with caches that start empty and are not the user's."""

import pytest

from edgert_cli.machines.local import LocalMachine
from support import need


@pytest.fixture(scope="package", autouse=True)
def pocl(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or PoCL compiles each kernel twice
        need(LocalMachine().opencl_devices(), "there is no OpenCL device; install pocl-opencl-icd")
        yield
