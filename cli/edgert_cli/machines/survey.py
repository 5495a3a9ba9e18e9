"""What a machine is and how it is doing, read from its /proc and /sys."""

import shlex
from collections import Counter
from functools import reduce
from operator import or_
from typing import Any

from edgert.machine import Machine

_CPU = "/sys/devices/system/cpu/cpu[0-9]*/cpufreq"
_FILES = {
    "board": "/proc/device-tree/model",
    "product": "/sys/class/dmi/id/product_name",
    "cpuinfo": "/proc/cpuinfo",
    "meminfo": "/proc/meminfo",
    "top_khz": f"{_CPU}/cpuinfo_max_freq",
    "allowed_khz": f"{_CPU}/scaling_max_freq",
    "governors": f"{_CPU}/scaling_governor",
    "millidegrees": "/sys/class/thermal/thermal_zone*/temp",
    "throttled": "/sys/devices/platform/soc*/*firmware/get_throttled",
    "cameras": "/sys/class/video4linux/video*/name",
    "gpu_drivers": "/sys/class/drm/renderD*/device/uevent",
}
_COMMANDS = {
    "kernel": "uname -srm",
    "page_size": "getconf PAGESIZE",
    "rusticl": "printenv RUSTICL_ENABLE",
    "vcgencmd": "vcgencmd get_throttled",
    "csi": "timeout 10 rpicam-hello --list-cameras || timeout 10 libcamera-hello --list-cameras",
}
_PARTS = {
    "0xc07": "Cortex-A7",
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
}
# The Pi firmware's flags. Sixteen bits higher, each means that it has happened since boot.
_THROTTLING = ("under-voltage", "frequency capped", "throttled", "soft temperature limit")
# A Pi lists its codecs, image processors and raw CSI receivers as video devices too.
_NOT_CAMERAS = (
    "bcm2835-codec",
    "bcm2835-isp",
    "rpivid",
    "rpi-hevc",
    "pispbe",
    "unicam",
    "rp1-cfe",
    "rkvdec",
    "rockchip",
)


def survey(machine: Machine, root: str = "") -> dict[str, Any]:
    """`root` stands for / in tests."""
    found = _gather(machine, root)
    lines = {key: [line for _, line in entries] for key, entries in found.items()}
    facts = {
        "machine": machine.name,
        "board": next(iter(lines["board"] + lines["product"]), None),
        "kernel": next(iter(lines["kernel"]), None),
        "architecture": machine.architecture,
        "cores": _cores(lines["cpuinfo"]),
        "threads": machine.threads,
        "memory_bytes": next((int(kb.split()[0]) * 1024 for kb in _values(lines["meminfo"], "MemTotal")), None),
        "page_size": next(map(int, lines["page_size"]), None),
        "top_mhz": sorted({khz // 1000 for khz in _numbers(lines["top_khz"])}, reverse=True),
        "governors": sorted(set(lines["governors"])),
        "temperature_celsius": max((value / 1000 for value in _numbers(lines["millidegrees"])), default=None),
        "throttling": _throttling(lines),
        "opencl": machine.opencl_devices(),
        "cameras": _cameras(found["cameras"], lines["csi"]),
        "target": machine.target or None,
    }
    return {**facts, "advice": _advice(facts, lines)}


def _gather(machine: Machine, root: str) -> dict[str, list[tuple[str, str]]]:
    """For each key, the file and the text of every line. One script does it all, since a board may have no Python."""
    script = ['show() { tr -d "\\000" | while read -r line || [ -n "$line" ]; do printf "%s\\n" "$1|$2|$line"; done; }']
    for key, pattern in _FILES.items():
        script.append(f'for file in {shlex.quote(root)}{pattern}; do cat "$file" | show {key} "$file"; done')
    script += (f"{{ {command}; }} | show {key}" for key, command in _COMMANDS.items())
    found: dict[str, list[tuple[str, str]]] = {key: [] for key in (*_FILES, *_COMMANDS)}
    for line in machine.shell("\n".join(script)).split("\n")[:-1]:
        key, file, text = line.split("|", 2)
        if text:
            found[key].append((file, text))
    return found


def _values(lines: list[str], name: str) -> list[str]:
    return [value.strip() for key, _, value in (line.partition(":") for line in lines) if key.strip() == name]


def _numbers(lines: list[str]) -> list[int]:
    return [int(line) for line in lines if line.lstrip("-").isdecimal()]


def _cores(cpuinfo: list[str]) -> dict[str, int]:
    parts = [_PARTS.get(part, f"ARM part {part}") for part in _values(cpuinfo, "CPU part")]
    return dict(Counter(parts or _values(cpuinfo, "model name")))


def _throttling(lines: dict[str, list[str]]) -> list[str] | None:
    """None where the machine does not tell."""
    words = lines["throttled"] + [line.partition("=")[2] for line in lines["vcgencmd"] if line.startswith("throttled=")]
    limits = list(zip(_numbers(lines["allowed_khz"]), _numbers(lines["top_khz"])))
    if not words and not limits:
        return None
    flags = reduce(or_, (int(word, 16) for word in words), 0)  # sysfs can lack what has happened since boot
    causes = [
        f"{name} {'now' if flags >> bit & 1 else 'since boot'}"
        for bit, name in enumerate(_THROTTLING)
        if flags >> bit & 0x10001
    ]
    return causes + sorted({f"clock limited to {allowed // 1000} MHz" for allowed, top in limits if allowed < top})


def _cameras(devices: list[tuple[str, str]], listing: list[str]) -> list[str]:
    cameras = [f"/dev/{file.split('/')[-2]}: {name}" for file, name in devices if not name.startswith(_NOT_CAMERAS)]
    sensors = (line.partition(" : ") for line in listing)
    return cameras + [
        f"CSI {number}: {sensor.split()[0]}" for number, _, sensor in sensors if number.isdecimal() and sensor
    ]


def _advice(facts: dict[str, Any], lines: dict[str, list[str]]) -> list[str]:
    throttling = " ".join(facts["throttling"] or ())
    rules = (
        (not facts["target"], "This CPU has neither NEON with fused multiply-add nor AVX2, so no bundle runs on it."),
        ("under-voltage" in throttling, "The power supply is too weak, which slows the CPU. Use a stronger one."),
        ((facts["temperature_celsius"] or 0) >= 80, "The CPU is hot enough to slow down. Add a heat sink or a fan."),
        ("powersave" in facts["governors"] and facts["architecture"] != "x86_64", "The governor holds the clock down."),
        (
            facts["architecture"] == "armv7l" and "aarch64" in (facts["kernel"] or ""),
            "Programs here are 32-bit on a 64-bit kernel. A 64-bit system has twice the vector registers.",
        ),
        (
            "DRIVER=panfrost" in lines["gpu_drivers"]
            and "panfrost" not in "".join(lines["rusticl"])
            and not any("Mali" in name for name in facts["opencl"]),
            "Mesa shows this Mali GPU to OpenCL only with RUSTICL_ENABLE=panfrost, and with mesa-opencl-icd installed.",
        ),
    )
    return [text for applies, text in rules if applies]
