"""The tuning file: for each device, a plan for each piece of a network. docs/tuning.md specifies it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgert.errors import Error

FORMAT_VERSION = 1
_LARGEST = 16 << 20

Plan = list[dict[str, Any]]  # one entry for each step, whose "layers" counts the graph nodes that it takes
Plans = dict[str, Plan]  # by a hash of the piece's operations and shapes, so they fit any weights


@dataclass
class TuningFile:
    target: str
    trials: int = 0
    devices: dict[str, Plans] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> TuningFile:
        refusal = Error(f"{path} is not a tuning file. Make one with `edgert tune`; AutoTVM's logs cannot be used.")
        try:
            fields = json.loads(path.read_bytes()) if path.stat().st_size <= _LARGEST else None
        except OSError as error:
            raise Error(f"The tuning file {path} cannot be read: {error.strerror}.") from None
        except ValueError, RecursionError:
            raise refusal from None
        match fields:
            case {"format_version": int(version)} if version > FORMAT_VERSION:
                raise Error(f"{path} has format version {version}, from a later edgert. Upgrade edgert to use it.")
            case {"format_version": 1, "target": str(target), "trials": int(trials), "devices": dict(devices)} if all(
                isinstance(plans, dict) for plans in devices.values()
            ):
                return cls(target, trials, devices)
        raise refusal

    def write(self, path: Path) -> None:
        """One line for each step. The file is replaced whole, so an interrupted run loses nothing."""

        def block(brackets: str, lines: list[str], depth: int) -> str:
            indent = "\n" + " " * depth
            return brackets[0] + ",".join(indent + line for line in lines) + indent[:-1] + brackets[1]

        def pieces(plans: Plans) -> str:
            lines = [f"{json.dumps(key)}: {block('[]', list(map(json.dumps, plan)), 4)}" for key, plan in plans.items()]
            return block("{}", lines, 3)

        header = {"format_version": FORMAT_VERSION, "target": self.target, "trials": self.trials}
        lines = [f'"{name}": {json.dumps(value)}' for name, value in header.items()]
        devices = [f"{json.dumps(device)}: {pieces(plans)}" for device, plans in self.devices.items()]
        draft = path.with_name(f".{path.name}.{os.getpid()}.part")
        draft.write_text(block("{}", [*lines, f'"devices": {block("{}", devices, 2)}'], 1) + "\n")
        draft.replace(path)
