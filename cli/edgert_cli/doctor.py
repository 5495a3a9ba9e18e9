"""`edgert doctor`: what this machine or a board is, and the --target to compile for."""

import argparse

from .machines import add_machine_argument, connect
from .machines.survey import survey
from .reporting import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")
    add_machine_argument(parser)


def run(args: argparse.Namespace) -> int:
    with connect(args.on) as machine:
        facts = survey(machine)
    if args.json:
        print_json(facts)
        return 0
    temperature, throttling = facts["temperature_celsius"], facts["throttling"]
    rows = [
        ("board", facts["board"]),
        ("kernel", facts["kernel"]),
        ("architecture", f"{facts['architecture']} programs"),
        ("cores", ", ".join(f"{count} x {name}" for name, count in facts["cores"].items())),
        ("threads", f"{facts['threads']} by default"),
        ("clock", ", ".join(f"{mhz} MHz" for mhz in facts["top_mhz"])),
        ("memory", facts["memory_bytes"] and f"{facts['memory_bytes'] / 2**30:.1f} GiB"),
        ("page size", facts["page_size"] and f"{facts['page_size'] // 1024} KiB"),
        ("governor", ", ".join(facts["governors"])),
        ("temperature", temperature is not None and f"{temperature:.0f} C"),
        ("throttling", throttling is not None and (", ".join(throttling) or "none")),
        ("OpenCL", ", ".join(facts["opencl"]) or "none"),
        ("cameras", "; ".join(facts["cameras"]) or "none"),
        ("compile with", f"--target {facts['target']}" if facts["target"] else "no target fits"),
        *(("advice", text) for text in facts["advice"]),
    ]
    print_table((name, value or "unknown") for name, value in rows)
    return 0
