"""The C library under AddressSanitizer, UndefinedBehaviorSanitizer, ThreadSanitizer and the fuzzers."""

import contextlib
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from edgert_compiler.bundle.writer import write_bundle
from edgert_compiler.compile import compile_model
from edgert_compiler.tasks.expectation import expect
from edgert_compiler.tasks.sample import Sample
from runtime import toys
from runtime.fuzz_bundle import bundle_fuzzer
from runtime.native_builds import build, sanitized
from runtime.toy_programs import DESCRIPTION, blur_program
from support import ROOT, need, run_between_guard_pages
from vision.tiny_networks import OPTIONS, network

WRAPPED = ("malloc", "calloc", "mmap", "munmap", "dlopen", "memfd_create", "pread", "write", "pthread_create")
CPU = "sys/devices/system/cpu"
# libFuzzer reads peak memory from getrusage, where a child inherits that of pytest. Single allocations stay limited.
SHORT_FUZZ = ("-seed=1", "-rss_limit_mb=0", "-malloc_limit_mb=2048")


def output_of(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=600, **options)
    assert result.returncode == 0, result.stderr[-6000:]
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def pool_cases(tmp_path_factory):
    return build("pool_cases.c", tmp_path_factory.mktemp("pool") / "pool_cases", "thread,undefined")


def test_the_pool_computes_each_item_once_and_in_order(pool_cases):
    assert output_of(sanitized(pool_cases)) == ""


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "2 0 256 2"),
        ({f"{CPU}/cpu<0>/cpu_capacity": 381, f"{CPU}/cpu<1>/cpu_capacity": 1024}, "1 1 96 2"),
        ({f"{CPU}/cpu<{n}>/cpufreq/cpuinfo_max_freq": khz for n, khz in enumerate((1416000, 1800000))}, "1 1 101 2"),
        ({f"{CPU}/cpu<{n}>/cpufreq/cpuinfo_max_freq": khz for n, khz in enumerate((4900000, 5000000))}, "2 0 256 2"),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, "2 0 256 2"),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "150000 100000"}, "2 0 256 2"),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "50000 100000"}, "2 0 256 1"),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "100000 100000"}, "2 0 256 1"),
        (
            {
                "proc/self/cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n0::/",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 100000,
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000,
            },
            "2 0 256 1",
        ),
    ],
)
def test_small_cores_and_quotas_are_found(pool_cases, tmp_path, files, expected):
    """The output is big cores, small cores, a small one's speed out of 256, and default threads."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    need(len(cores) == 2, "this needs two cores")
    for name, content in files.items():
        path = tmp_path / re.sub("<(.)>", lambda found: str(cores[int(found[1])]), name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    command = ["taskset", "-c", ",".join(map(str, cores)), *sanitized(pool_cases, tmp_path)]
    assert output_of(command).strip() == expected


@pytest.fixture(scope="module")
def task_bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    for task in (tasks := ("classify", "embed", "scrfd")):
        compile_model(network(task).save(folder / "tiny.onnx"), folder / task, task=task, **OPTIONS[task])
    return [folder / task for task in tasks]


def test_a_head_stays_inside_its_buffers(task_bundles):
    for bundle in task_bundles:
        run_between_guard_pages(bundle)


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_c_api_survives_threads_misuse_and_each_refused_request(blur_bundle, task_bundles, tmp_path, sanitizers):
    program = build("api_cases.c", tmp_path / "api_cases", sanitizers, *(f"-Wl,--wrap={name}" for name in WRAPPED))
    assert int(output_of(sanitized(program, blur_bundle, *task_bundles)).split()[0]) > 40


def test_a_short_fuzz_of_the_bundle_reader(tmp_path):
    assert "Done 30000 runs" in output_of([*bundle_fuzzer(tmp_path), *SHORT_FUZZ, "-runs=30000"])


def test_a_short_fuzz_of_the_mxnet_reader(tmp_path):
    command = [sys.executable, "-m", "runtime.fuzz_mxnet", tmp_path, *SHORT_FUZZ, "-runs=3000"]
    assert "Done 3000 runs" in output_of(command, cwd=ROOT / "tests")


@pytest.mark.parametrize("shortfall", [0, 4, 64])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_guard_pages_catch_a_kernel_that_strays(tmp_path, place, shortfall):
    """One of the last step's arguments is declared shorter than what its kernel uses."""
    program, x = blur_program(depth=1), toys.random_input(0)
    arguments = list(program.steps[-1].arguments)
    arguments[place] = replace(arguments[place], size=arguments[place].size - shortfall)
    program = replace(program, steps=(*program.steps[:-1], replace(program.steps[-1], arguments=tuple(arguments))))
    write_bundle(tmp_path / "stray.tar", DESCRIPTION, [program], expect([Sample([x], [toys.blurred(x, depth=1)])]))
    with pytest.raises(AssertionError) if shortfall else contextlib.nullcontext():
        run_between_guard_pages(tmp_path / "stray.tar")
