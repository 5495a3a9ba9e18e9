"""inspect, smoke, bench and doctor. These tests also run on the Pythons that boards have."""

import json
import mmap
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from edgert.binding.native import host_target
from edgert_cli import main
from edgert_cli.machines.local import LocalMachine
from edgert_cli.machines.survey import survey
from runtime import toys

CPU = "sys/devices/system/cpu"
PI = {
    "proc/device-tree/model": "Raspberry Pi 4 Model B Rev 1.4\0",
    "proc/cpuinfo": "processor\t: 0\nCPU part\t: 0xd08\n\n" * 4,
    "proc/meminfo": "MemTotal:        1897376 kB\n",
    f"{CPU}/cpu0/cpufreq/cpuinfo_max_freq": "1800000\n",
    f"{CPU}/cpu0/cpufreq/scaling_max_freq": "1500000\n",
    f"{CPU}/cpu0/cpufreq/scaling_governor": "ondemand\n",
    "sys/class/thermal/thermal_zone0/temp": "82300\n",
    "sys/devices/platform/soc/soc:firmware/get_throttled": "4\n",
    "sys/class/video4linux/video0/name": "HD Webcam | $(C270)\n",
    "sys/class/video4linux/video10/name": "bcm2835-codec-decode\n",
    "sys/class/video4linux/video2/name": "unicam-image\n",
    "sys/class/video4linux/video3/name": "rp1-cfe-csi2_ch0\n",
    "vcgencmd": "#!/bin/sh\necho throttled=0x50000\n",
}


@pytest.fixture
def edgert(capsys):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        output, errors = capsys.readouterr()
        return json.loads(output) if "--json" in arguments else output + errors

    return run


def test_inspect_shows_tensors_targets_and_generic_steps(edgert, tmp_path):
    bundle = toys.write_blur(tmp_path / "boards.tar", targets=("rpi3", "rpi3-32"))
    lines = [" ".join(line.split()) for line in edgert("inspect", bundle).splitlines()]
    for expected in ("input x: 1x1x48x16 float32", "target rpi3-32 on cpu", "needs armv7l with neon, vfpv4"):
        assert expected in lines
    assert [line.split()[-1] for line in lines if " generic " in line] == ["enter", "enter"]
    assert [target["arena_bytes"] for target in edgert("inspect", bundle, "--json")["targets"]] == [6144, 6144]


def test_inspect_runs_none_of_a_bundles_code(tmp_path):
    bundle = toys.write_blur(tmp_path / "noisy.tar", defines=("-DSPEAK_WHEN_LOADED",))

    def output_of(command):
        return subprocess.check_output([sys.executable, "-m", "edgert", command, bundle], text=True)

    assert "the code ran" in output_of("smoke") and "the code ran" not in output_of("inspect")


@pytest.mark.parametrize("command", ["inspect", "smoke", "bench"])
def test_a_failure_is_one_message(edgert, command, blur_bundle, tmp_path):
    (tmp_path / "short.tar").write_bytes(blur_bundle.read_bytes()[:5000])
    assert "truncated. Copy it again" in edgert(command, tmp_path / "short.tar", status=1)


def test_smoke_passes_a_good_bundle(edgert, blur_bundle):
    report = edgert("smoke", blur_bundle, "--json", "--budget-ms", "1e5")
    assert report["ok"] and [check["name"] for check in report["checks"]] == ["sample", "repeatable", "latency"]


def test_smoke_reports_each_kind_of_failure_and_goes_on(edgert, blur_bundle, slow_bundle, tmp_path):
    ones = np.ones(4, "float32")
    bundles = [
        tmp_path / "<absent & \x01odd>.tar",
        toys.write_copier(tmp_path / "wrong.tar", {"x": ones}, [ones * 2]),
        toys.write_blur(tmp_path / "foreign.tar", targets=["rpi3-32"]),
        toys.write_blur(tmp_path / "unsteady.tar", defines=("-DDEPEND_ON_CALLS",)),
        slow_bundle,
    ]
    text = edgert("smoke", *bundles, "--junit", tmp_path / "junit.xml", status=1)
    assert "3 passed, 4 failed, 0 skipped" in text
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    messages = [failure.get("message") for failure in suite.iter("failure")]
    assert (suite.get("tests"), suite.get("failures")) == ("7", "4")
    for message, cause in zip(messages, ["No such file", "wrong result", "another CPU", "the bits change"]):
        assert cause in message
    assert "the budget is 0.5 ms" in edgert("smoke", slow_bundle, "--budget-ms", "0.5", status=1)


def test_bench_reports_percentiles_memory_and_steps(edgert, slow_bundle):
    report = edgert("bench", slow_bundle, "--runs", 4, "--threads", 2, "--profile", "--json")
    latency = [report["latency_ms"][name] for name in ("min", "p50", "p90", "p99", "max")]
    assert latency == sorted(latency) and (report["runs"], report["threads"]) == (4, 2)
    assert (report["memory_bytes"]["arena"], report["memory_bytes"]["scratch"]) == (6144, 256)
    assert sum(step["share"] for step in report["steps"]) == pytest.approx(1)
    assert max(report["steps"], key=lambda step: step["share"])["name"] == "dawdle"


def test_a_trace_nests_each_runs_steps_inside_it(edgert, blur_bundle, tmp_path):
    assert "enter (generic)" in edgert("bench", blur_bundle, "--runs", 3, "--trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events[::9]] == ["run"] * 3 and len(events) == 27
    for run, *steps in (events[at : at + 9] for at in range(0, 27, 9)):
        times = [time for step in steps for time in (step["ts"], step["ts"] + step["dur"])]
        times = [run["ts"], *times, run["ts"] + run["dur"]]
        assert times == sorted(times)


@pytest.mark.parametrize("option", ["--threads=0", "--runs=x", "--seconds=nan", "--seconds=1,5"])
def test_wrong_usage_exits_with_2(blur_bundle, option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", str(blur_bundle), option])
    assert "above 0" in capsys.readouterr().err


def test_doctor_names_this_machines_target(edgert):
    assert f"--target {host_target()}" in edgert("doctor")
    assert edgert("doctor", "--json")["page_size"] == mmap.PAGESIZE


def test_doctor_reads_a_pis_files(tmp_path, monkeypatch):
    for name, content in PI.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    (tmp_path / "vcgencmd").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    facts = survey(LocalMachine(), str(tmp_path))
    assert (facts["board"], facts["cores"]) == ("Raspberry Pi 4 Model B Rev 1.4", {"Cortex-A72": 4})
    assert (facts["governors"], facts["temperature_celsius"], facts["top_mhz"]) == (["ondemand"], 82.3, [1800])
    assert facts["throttling"] == ["under-voltage since boot", "throttled now", "clock limited to 1500 MHz"]
    assert facts["cameras"] == ["/dev/video0: HD Webcam | $(C270)"]
    assert "power supply" in facts["advice"][0] and "heat sink" in facts["advice"][1]


@pytest.mark.parametrize(("enabled", "advised"), [("", True), ("llvmpipe,panfrost", False)])
def test_doctor_says_what_makes_mesa_show_a_mali(enabled, advised, tmp_path, monkeypatch):
    device = tmp_path / "sys/class/drm/renderD128/device"
    device.mkdir(parents=True)
    (device / "uevent").write_text("DRIVER=panfrost\nOF_NAME=gpu\n")
    monkeypatch.setenv("RUSTICL_ENABLE", enabled)

    assert ("RUSTICL_ENABLE=panfrost" in " ".join(survey(LocalMachine(), str(tmp_path))["advice"])) == advised
