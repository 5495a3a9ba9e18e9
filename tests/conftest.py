"""What all tests share: the real data beside the checkout, and real bundles, each compiled once for all workers."""

import fcntl
import os
from pathlib import Path

import pytest

from support import ROOT, need

RECIPES = {
    "yunet": ("yunet_n_dynamic.onnx", {"task": "yunet", "shapes": (1, 3, 640, 640)}),
    "scrfd": ("scrfd_500m_kps.onnx", {"task": "scrfd"}),
    "retinaface": ("mnet.25/mnet.25-symbol.json", {"task": "retinaface", "shapes": (1, 3, 640, 640)}),
    "mobilefacenet": ("mobilefacenet_foamliu.onnx", {}),
    "insightface": ("model-y1-test2/model-symbol.json", {"task": "embed", "shapes": (1, 3, 112, 112)}),
    "yolox_nano": ("yolox_nano.onnx", {}),
    "resnet18": (None, {}),
}


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The folder of real models and pictures, which is no part of the repository."""
    folder = ROOT.parent / "shared" / "data"
    need(folder.is_dir(), f"{folder} is absent")
    return folder


@pytest.fixture(scope="session")
def bundle(request, tmp_path_factory):
    """A function from a name in RECIPES to its bundle's path."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "vision"
    folder.mkdir(exist_ok=True)

    def compiled(name):
        path, (file, options) = folder / f"{name}.tar", RECIPES[name]
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                from edgert_compiler.compile import compile_model

                compile_model(
                    request.getfixturevalue("shared_data") / "models" / file if file else name, path, **options
                )
        return path

    return compiled


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skips_in_ci((yield))


def _fail_skips_in_ci(report):
    """CI installs all that the tests need, so a skip there is a test that has silently stopped running."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[-1]} (a skip fails in CI)"
    return report
