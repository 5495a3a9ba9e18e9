"""systemd's notification protocol: one datagram for each piece of news."""

import logging
import os
import socket
import time

log = logging.getLogger(__name__)


class Notifier:
    """Does nothing when systemd did not start the service."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")  # so that the camera's program does not inherit it
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._ping_seconds = int(os.environ.get("WATCHDOG_USEC", 0)) / 2e6 if watched else 0
        self._next_ping = 0.0
        self._status: str | None = None
        self._ready = False

    def progress(self) -> None:
        """A frame has been dealt with."""
        if not self._ready:
            self._ready = True
            self._send("READY=1")
            log.info("ready")
        if self._ping_seconds and time.monotonic() >= self._next_ping:
            self._next_ping = time.monotonic() + self._ping_seconds
            self._send("WATCHDOG=1")

    def status(self, text: str) -> None:
        """The line that `systemctl status` shows."""
        if text != self._status:
            self._status = text
            self._send(f"STATUS={' '.join(text.split())}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _send(self, message: str) -> None:
        if self._address:
            try:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                    channel.settimeout(1)
                    channel.sendto(message.encode(errors="replace"), self._address)
            except OSError as error:
                log.warning("cannot notify systemd: %s", error)
