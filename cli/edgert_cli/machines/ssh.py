"""A shell on a board, in a temporary folder that goes away with the connection, however that ends."""

import re
import shlex
import subprocess
import tempfile
from contextlib import suppress
from typing import IO, NamedTuple, Self, cast

from edgert.errors import Error
from edgert.machine import ConnectionLost

_MARK = "edgert-reply"

# It reads one command a line, and answers each with a mark, the status, and the sizes and bytes of both outputs.
# A job runs in the background, so that the end of the input is noticed at once. Login shells vary, so this is one line.
_SERVER = " ".join(
    f"""
    reply() {{ printf "\\n{_MARK} %s %s %s\\n" $1 $(wc -c <out) $(wc -c <err); cat out err; }};
    job() {{ ( sh -c "echo \\$\\$ >pid; exec $1" >out 2>err; status=$?; rm pid; reply $status ) </dev/null & }};
    receive() {{ head -c $2 | {{ cat >$1 2>err; status=$?; cat >/dev/null; : >out; reply $status; }}; }};
    finish() {{ [ -f pid ] && kill $(cat pid); wait; cd /; rm -rf "$folder"; }};
    for parent in "${{TMPDIR:-/tmp}}" /var/tmp "$HOME" /dev/shm; do
        folder=$(mktemp -d "$parent/edgert.XXXXXX" 2>/dev/null) || continue;
        echo : >"$folder/out" && chmod +x "$folder/out" && "$folder/out" 2>/dev/null && break;
        rm -rf "$folder"; folder=;
    done;
    [ -n "$folder" ] || {{ echo "It has no folder in which programs can be written and run." >&2; exit 1; }};
    cd "$folder" || exit 1;
    trap finish EXIT; trap exit HUP INT TERM PIPE;
    : >out; : >err; reply 0;
    while read -r command; do eval "$command"; done
    """.split()
)


class Reply(NamedTuple):
    status: int
    output: bytes
    errors: str


class Connection:
    """Everything goes through one run of the system's ssh, so a password is asked for once."""

    def __init__(self, destination: str) -> None:
        self.destination = destination
        self._connected = False
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        address = f"ssh://{destination}" if re.fullmatch(r"[^:]+:\d+", destination) else destination
        options = ["-T", "-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=4"]
        try:
            self._ssh = subprocess.Popen(
                ["ssh", *options, "--", address, f"exec sh -c {shlex.quote(_SERVER)}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._complaints,
            )
        except FileNotFoundError:
            self._complaints.close()
            raise Error("--on needs the `ssh` program. Install OpenSSH's client.") from None
        self._requests, self._replies = cast(IO[bytes], self._ssh.stdin), cast(IO[bytes], self._ssh.stdout)

    def __enter__(self) -> Self:
        try:
            self._read_reply()
        except BaseException:
            self.__exit__()
            raise
        self._connected = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._hang_up()
        self._replies.close()
        self._complaints.close()

    def run(self, *arguments: str, source: str | None = None) -> Reply:
        """Runs a program in the temporary folder, with the file `source` as input. No argument may break a line."""
        command = shlex.join(arguments) + (f" <{shlex.quote(source)}" if source else "")
        return self._ask(f"job {shlex.quote(command)}\n".encode())

    def send(self, name: str, content: bytes) -> None:
        reply = self._ask(f"receive {name} {len(content)}\n".encode(), content)
        if reply.status:
            raise Error(f"A file could not be copied to {self.destination}. Free some space there. {reply.errors}")

    def _ask(self, *parts: bytes) -> Reply:
        try:
            self._requests.writelines(parts)
            self._requests.flush()
        except (BrokenPipeError, ValueError):
            raise self._lost() from None
        return self._read_reply()

    def _read_reply(self) -> Reply:
        for line in self._replies:  # login scripts may print first
            if found := re.fullmatch(rf"{_MARK} (\d+) (\d+) (\d+)\n".encode(), line):
                status, output_size, errors_size = map(int, found.groups())
                both = self._replies.read(output_size + errors_size)
                if len(both) == output_size + errors_size:
                    return Reply(status, both[:output_size], both[output_size:].decode(errors="replace").strip())
        raise self._lost()

    def _hang_up(self) -> None:
        """Waits for ssh to end, which it does once the board has cleaned up."""
        with suppress(BrokenPipeError):
            self._requests.close()
        try:
            self._ssh.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self._ssh.kill()
            self._ssh.wait()

    def _lost(self) -> ConnectionLost:
        self._hang_up()
        self._complaints.seek(0)
        said = " ".join(self._complaints.read().decode(errors="replace").split()).rstrip(".") or "ssh ended"
        if self._connected:
            return ConnectionLost(f"The connection to {self.destination} was lost: {said}. Run the command again.")
        return ConnectionLost(f"{self.destination} cannot be used: {said}. Check that `ssh {self.destination}` works.")
