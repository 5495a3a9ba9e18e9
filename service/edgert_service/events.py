"""A visit as the outputs report it, and the output that writes JSON lines."""

import errno
import json
import logging
import os
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from edgert.errors import Error
from edgert.faces.gallery import UNKNOWN

from .recognisers import Sighting

log = logging.getLogger(__name__)

Event = dict[str, Any]


def describe(sighting: Sighting, camera: str) -> Event:
    event = {
        "time": datetime.now().astimezone().isoformat(timespec="milliseconds"),
        "camera": camera,
        "event_type": sighting.kind,  # the key that Home Assistant's event entities read
        "name": sighting.name,
        "score": None if sighting.score is None else round(sighting.score, 3),
        "box": sighting.box and [round(value) for value in sighting.box],
    }
    # Automations take any name but "unknown" for a resident's.
    return event if sighting.kind else {**event, "event_type": "unclear", "name": UNKNOWN, "reason": sighting.name}


class JsonLines:
    """Appends events to standard output, or to a private file that is opened each time, so that it can be rotated."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        try:
            self._write("")
        except OSError as error:
            raise Error(f"cannot write events to {file}: {error.strerror}") from None

    def publish(self, event: Event) -> None:
        try:
            self._write(json.dumps(event) + "\n")
        except OSError as error:  # a full disk must not silence the other outputs
            log.warning("cannot write an event to %s: %s", self._file or "standard output", error.strerror)

    def _write(self, text: str) -> None:
        if self._file is None:
            print(text, end="", file=sys.stdout, flush=True)
        else:
            with open(self._file, "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                if (written := file.write(line := text.encode())) < len(line):  # half a line would spoil the next too
                    file.truncate(file.tell() - written)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
