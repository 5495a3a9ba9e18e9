"""`--on`, against a real sshd on loopback that these tests start."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from PIL import Image

import edgert
from edgert.binding.native import host_target
from edgert_cli import main
from edgert_cli.machines import connect
from edgert_compiler.compile import compile_model
from edgert_models.onnx_builder import OnnxBuilder
from runtime import toys
from runtime.test_safety import wait_until
from support import need_program
from vision.tiny_networks import OPTIONS, network

# All that the board may use. There is no Python among them.
TOOLS = ("sh", "cat", "chmod", "getconf", "head", "mktemp", "rm", "tr", "uname", "wc")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("sshd"), free_port()
    for name in ("host", "user"):
        subprocess.run([need_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    for name in ("tmp", "tools", "client"):
        (folder / name).mkdir()
    for tool in TOOLS:
        (folder / "tools" / tool).symlink_to(shutil.which(tool))
    (folder / "login").write_text(f"""
        printf "A greeting\\nwith no line end"
        export PATH={folder}/tools TMPDIR={folder}/tmp
        eval "$SSH_ORIGINAL_COMMAND"
    """)
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        AuthenticationMethods publickey
        ForceCommand exec /bin/sh {folder}/login
        PidFile none
        StrictModes no
    """)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(f"""
        IdentityFile {folder}/user
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {folder}/known_hosts
        BatchMode yes
    """)
    # The system's ssh, with these keys in place of the user's. It leaves its process id for tests that cut the line.
    client = folder / "client/ssh"
    client.write_text(f'#!/bin/sh\necho $$ >{folder}/pid\nexec {need_program("ssh")} -F {folder}/ssh_config "$@"\n')
    client.chmod(0o755)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    command = [need_program("sshd"), "-D", "-E", folder / "log", "-f", folder / "sshd_config"]
    with subprocess.Popen(command) as daemon:
        try:
            wait_until(
                lambda: daemon.poll() or ((folder / "log").exists() and "listening" in (folder / "log").read_text())
            )
            assert daemon.poll() is None, (folder / "log").read_text()
            yield SimpleNamespace(folder=folder, address=f"{getpass.getuser()}@127.0.0.1:{port}")
        finally:
            daemon.terminate()


@pytest.fixture
def board(server, monkeypatch):
    """The board's address. Whatever the test does, nothing may be left there."""
    monkeypatch.setenv("PATH", f"{server.folder / 'client'}:{os.environ['PATH']}")
    yield server.address
    wait_until(lambda: not os.listdir(server.folder / "tmp"))


def cut_the_line(server):
    os.kill(int((server.folder / "pid").read_text()), signal.SIGKILL)


def start(*arguments):
    return subprocess.Popen([sys.executable, "-m", "edgert", *map(str, arguments)], stderr=subprocess.PIPE, text=True)


def test_a_board_measures_what_this_machine_does(board, server, blur_bundle):
    with connect(board) as machine, connect(None) as here:
        assert (machine.target, machine.architecture) == (here.target, here.architecture)
        far, near = (each.measure(blur_bundle, threads=3, runs=5, profile=True) for each in (machine, here))
        machine.measure(blur_bundle)
        assert len(list((server.folder / "tmp").glob("*/*.tar"))) == 1
    assert not os.listdir(server.folder / "tmp")
    for field in ("target", "device", "threads", "difference", "repeatable", "weights_bytes", "arena_bytes"):
        assert getattr(far, field) == getattr(near, field)
    assert [step[:3] for step in far.steps] == [step[:3] for step in near.steps]
    assert far.seconds.shape == (5,) and (sum(step.seconds for step in far.steps) <= far.seconds).all()


def test_eval_on_a_board_gives_the_scores_of_classify(board, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("edgert_cli.machines.remote._BATCH", 50_000)
    model, bundle, dice = network("classify").save(tmp_path / "m.onnx"), tmp_path / "m.tar", np.random.RandomState(0)
    compile_model(model, bundle, **OPTIONS["classify"])
    (tmp_path / "photos/bee").mkdir(parents=True)
    for number, size in enumerate([(64, 96), (200, 150), (31, 47), (90, 400), (300, 301)]):
        Image.fromarray(dice.randint(0, 256, (*size, 3), np.uint8)).save(tmp_path / f"photos/bee/{number}.png")
    assert main(["eval", str(bundle), str(tmp_path / "photos"), "--on", board, "--json"]) == 0
    pictures = json.loads(capsys.readouterr().out)["pictures"]
    assert len(pictures) == 5
    with edgert.load(bundle) as here:
        for picture in pictures:
            scores = {each.label: each.score for each in here.classify(picture["image"])}
            assert picture["true_score"] == pytest.approx(scores["bee"], abs=1e-6) and picture["milliseconds"] > 0


def test_smoke_bench_and_doctor(board, blur_bundle, tmp_path, capsys):
    awkward = Path(shutil.copy(blur_bundle, tmp_path / 'it\'s $(a) "bundle".tar'))
    foreign = toys.write_blur(tmp_path / "foreign.tar", targets=["rpi3-32"])
    assert main(["smoke", str(awkward), str(foreign), "--on", board, "--json"]) == 1
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [check["result"] for check in checks] == ["passed", "passed", "failed"]
    assert (
        checks[2]["detail"].startswith(f"{foreign} on {board}") and f"--target {host_target()}" in checks[2]["detail"]
    )

    assert main(["bench", str(awkward), "--on", board, "--runs", "7", "--profile", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["runs"] == 7
    assert main(["doctor", "--on", board]) == 0
    assert f"--target {host_target()}" in capsys.readouterr().out


def test_a_refused_login_gives_sshs_reason(board):
    with (
        pytest.raises(edgert.Error, match="Permission denied.*Check that `ssh"),
        connect(f"nobody@{board.split('@')[1]}"),
    ):
        pass


@pytest.mark.parametrize("accident", ["line", "interrupt"])
def test_a_long_job_ends_with_its_connection(board, server, slow_bundle, accident):
    with start("bench", slow_bundle, "--on", board, "--seconds", 600) as bench:
        wait_until(lambda: any((server.folder / "tmp").glob("*/*.tar")) and any((server.folder / "tmp").glob("*/pid")))
        pid_file = next((server.folder / "tmp").glob("*/pid"))
        wait_until(pid_file.read_text)
        job = Path("/proc", pid_file.read_text().strip())
        cut_the_line(server) if accident == "line" else bench.send_signal(signal.SIGINT)
        errors = bench.communicate()[1]
    assert bench.returncode == (1 if accident == "line" else 130) and "Traceback" not in errors
    wait_until(lambda: not job.exists())


def test_tuning_resumes_after_a_lost_connection(board, server, tmp_path):
    graph, dice = OnnxBuilder("small"), np.random.default_rng(0)
    convolution = graph.node("Conv", graph.input("x", (1, 8, 12, 12)), dice.standard_normal((32, 8, 1, 1), np.float32))
    onnx.save(graph.finish(convolution), tmp_path / "model.onnx")
    saved = tmp_path / "tuning.json"
    command = ["tune", str(tmp_path / "model.onnx"), "-o", str(saved), "--on", board, "--seconds"]

    def trials():
        return json.loads(saved.read_text())["trials"] if saved.exists() else 0

    with start(*command, 600) as tune:
        wait_until(lambda: tune.poll() or trials() >= 2)
        cut_the_line(server)
        errors = tune.communicate()[1]
    assert tune.returncode == 1 and f"The connection to {board} was lost" in errors and "Traceback" not in errors
    before = trials()
    assert main([*command, "0.1"]) == 0
    assert trials() > before >= 2
