"""What a long-running program does to a model. These tests also run on the Pythons that boards have."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import edgert
from runtime import toys
from support import need, need_program

X = toys.random_input(1)


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def workers_of(load):
    before = thread_ids()
    model = load()
    return model, [int(thread) for thread in thread_ids() - before]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def in_child(function):
    """The exit code of a forked child, which is 0 if `function` returns true."""
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        try:
            os._exit(0 if function() else 1)
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def is_right(model, seed=0, runs=1):
    return all(np.array_equal(model.run(x)[0], toys.blurred(x, seed=seed)) for x in map(toys.random_input, range(runs)))


def test_many_threads_share_one_model(blur_bundle):
    def use(seed):
        x = toys.random_input(seed)
        return all(np.array_equal(model.run(x)[0], expected) for expected in [toys.blurred(x)] * 200)

    with edgert.load(blur_bundle, threads=3) as model, ThreadPoolExecutor(8) as executor:
        assert all(executor.map(use, range(8)))


def test_several_models_load_run_and_close_at_once(tmp_path):
    paths = [toys.write_blur(tmp_path / f"{seed}.tar", seed=seed) for seed in range(3)]

    def use(job):
        with edgert.load(paths[job % 3], threads=2) as model:
            return is_right(model, job % 3, runs=10)

    with ThreadPoolExecutor(6) as executor:
        assert all(executor.map(use, range(60)))


def test_each_model_gets_its_own_code(blur_bundle):
    """Both libraries are opened through the same descriptor number, and the C library knows them by their path."""

    def libraries():
        maps = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[4] for line in maps if "edgert-kernels" in line}

    others = libraries()
    with edgert.load(blur_bundle), edgert.load(blur_bundle):
        assert len(libraries() - others) == 2
    assert not libraries() - others


def test_close_during_a_run_lets_it_finish(slow_bundle):
    model, workers = workers_of(lambda: edgert.load(slow_bundle, threads=2, check=False))
    results, ready = [], threading.Event()

    def use():
        with pytest.raises(edgert.Error, match="closed"):
            while True:
                results.append(model.run(X)[0])
                ready.set()
        results.append(None)

    user = threading.Thread(target=use)
    user.start()
    ready.wait()
    model.close()
    user.join()
    assert results.pop() is None and len(results) >= 2
    assert all(np.array_equal(result, toys.blurred(X)) for result in results)
    wait_until(lambda: str(workers[0]) not in thread_ids())


def test_runs_after_a_fork_on_new_workers(blur_bundle):
    def use():
        alone = len(thread_ids())
        right = is_right(model, runs=20) and len(thread_ids()) == alone + 2
        model.close()
        return right

    with edgert.load(blur_bundle, threads=3) as model:
        assert in_child(use) == 0
        assert in_child(lambda: model.close() is None) == 0
        assert is_right(model)


def test_runs_after_a_fork_in_the_middle_of_a_run(slow_bundle):
    with edgert.load(slow_bundle, threads=2) as model, ThreadPoolExecutor(2) as executor:
        busy = [executor.submit(is_right, model, runs=6) for _ in range(2)]
        time.sleep(0.01)
        assert [in_child(lambda: is_right(model)) for _ in range(2)] == [0, 0]
        assert all(future.result() for future in busy)


def test_the_file_may_be_overwritten_or_removed_once_loaded(blur_bundle, tmp_path):
    path = Path(shutil.copy(blur_bundle, tmp_path))
    with edgert.load(path, check=False) as model:
        with path.open("r+b") as file:
            file.write(b"\xff" * path.stat().st_size)
        assert is_right(model)
        os.truncate(path, 0)
        path.unlink()
        assert is_right(model) and model.description.name == "toy"


def test_needs_no_writable_or_executable_folder(blur_bundle, tmp_path):
    """In a mount namespace of its own, every disk is read-only and the temporary folder is noexec."""
    unshare = [need_program("unshare"), "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    need(subprocess.run([*unshare, "true"]).returncode == 0, "mount namespaces are not allowed here")
    shutil.copy(blur_bundle, tmp_path)
    lock_down = """
        set -e
        mount -t tmpfs -o noexec tmpfs "$TMPDIR"
        for folder in / /tmp /var/tmp /dev/shm "$HOME" "$PWD"; do
            mount -o remount,bind,ro "$(findmnt -no TARGET -T "$folder" | tail -n 1)"
            if [ -w "$folder" ]; then exit 9; fi
        done
        exec "$@"
    """
    (tmp_path / "temporary").mkdir()
    script = "import edgert; from runtime import test_safety; print(test_safety.is_right(edgert.load('blur.tar')))"
    environment = {**os.environ, "TMPDIR": str(tmp_path / "temporary"), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*unshare, "sh", "-c", lock_down, "sh", sys.executable, "-c", script]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout == "True\n", result.stderr


def test_500_loads_leave_memory_descriptors_and_threads_flat(blur_bundle, tmp_path):
    damaged = tmp_path / "damaged.tar"
    damaged.write_bytes(blur_bundle.read_bytes().replace(b"\x7fELF", b"\x7fELG"))

    def cycle(count):
        for _ in range(count):
            with edgert.load(blur_bundle, threads=3) as model:
                model.run(X)
            with pytest.raises(edgert.Error):
                edgert.load(damaged)
        gc.collect()
        wait_until(lambda: len(thread_ids()) == 1)
        size, resident = map(int, Path("/proc/self/statm").read_text().split()[:2])
        return np.array([size, resident, len(os.listdir("/proc/self/fd"))])

    def stays_flat():
        before = cycle(50)
        size, resident, descriptors = cycle(500) - before
        return size < 250 and resident < 250 and descriptors == 0  # one leaked page for each load would be 500

    assert in_child(stays_flat) == 0


def test_workers_use_no_time_between_runs(blur_bundle):
    model, workers = workers_of(lambda: edgert.load(blur_bundle, threads=4))

    def states():
        return [Path(f"/proc/self/task/{worker}/status").read_text() for worker in workers]

    def activity():
        return [[line for line in state.splitlines() if "State" in line or "switches" in line] for state in states()]

    assert is_right(model) and len(workers) == 3
    wait_until(lambda: all("(sleeping)" in state for state in states()))
    time.sleep(0.05)
    asleep = activity()
    time.sleep(0.2)
    assert activity() == asleep and "(running)" not in str(asleep)


def test_threads_keep_to_the_callers_affinity(blur_bundle):
    allowed = os.sched_getaffinity(0)
    one = {max(allowed)}

    def confined():
        os.sched_setaffinity(0, one)
        model, workers = workers_of(lambda: edgert.load(blur_bundle, threads=3))
        return (
            is_right(model, runs=50)
            and edgert.load(blur_bundle).threads == 1
            and [os.sched_getaffinity(thread) for thread in (0, *workers)] == [one] * 3
        )

    assert in_child(confined) == 0
    assert is_right(edgert.load(blur_bundle, threads=2)) and os.sched_getaffinity(0) == allowed
