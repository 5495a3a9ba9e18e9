"""The page, its picture and the metrics. Each viewer has a thread, so a slow one holds up only itself."""

import base64
import contextlib
import hmac
import ipaddress
import json
import logging
import socket
import socketserver
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from edgert.errors import Error

from . import config
from .status import Status

log = logging.getLogger(__name__)

MAX_VIEWERS = 32
_PAGE = Path(__file__).with_name("page")
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",  # keeps faces out of the browser's disk cache
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # another site's <img> gets nothing
    "X-Content-Type-Options": "nosniff",
}


class WebServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_VIEWERS

    def __init__(self, settings: config.Web, status: Status) -> None:
        self.settings, self.status = settings, status
        self._viewers = threading.BoundedSemaphore(MAX_VIEWERS)
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            super().__init__((settings.host, settings.port), _Handler)
        except OSError as error:
            raise Error(
                f"cannot serve the page on {settings.host} port {settings.port}: {error.strerror}; "
                "change web.host or web.port, or set web.enabled = false"
            ) from None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.2,), name="web", daemon=True).start()
        host = f"[{self.settings.host}]" if ":" in self.settings.host else self.settings.host
        log.info("the page is at http://%s:%d/", host, self.server_address[1])
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._viewers.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._viewers.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exc_info()[1], OSError):  # viewers may hang up when they like
            log.warning("the page failed: %s", error)


def is_own_host(header: str, settings: config.Web) -> bool:
    """Whether a Host header names this machine. Another site can point a name of its own at us, but not an address."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return False
    if config.is_loopback(host) or host in (name.lower() for name in settings.names):
        return True
    if config.is_loopback(settings.host):
        return False
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    machine = socket.gethostname().lower()
    return host in (settings.host.lower(), machine, f"{machine}.local")


def _has_token(header: str, token: str) -> bool:
    """Programs send the token as a bearer; browsers ask for it as a password, with any user name."""
    scheme, _, credentials = header.partition(" ")
    given = credentials.strip().encode()
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    return hmac.compare_digest(given, token.encode())


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    timeout = 10
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        settings, status = self.server.settings, self.server.status
        path = self.path.partition("?")[0]
        if not is_own_host(self.headers.get("Host", ""), settings):
            self._refuse(HTTPStatus.FORBIDDEN, "That is not this machine's name. If it is, add it to web.names.")
        elif settings.token and not _has_token(self.headers.get("Authorization", ""), settings.token):
            self._refuse(HTTPStatus.UNAUTHORIZED, "Give web.token as the password, with any user name.")
        elif path in _FILES:
            name, kind = _FILES[path]
            self._send(HTTPStatus.OK, f"{kind}; charset=utf-8", (_PAGE / name).read_bytes())
        elif path == "/status.json":
            self._send(HTTPStatus.OK, "application/json", json.dumps(status.summary()).encode())
        elif path == "/metrics":
            self._send(HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", status.metrics())
        elif path != "/picture.jpg":
            self._refuse(HTTPStatus.NOT_FOUND, "There are /, /picture.jpg, /status.json and /metrics.")
        elif picture := status.picture():
            self._send(HTTPStatus.OK, "image/jpeg", picture)
        else:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, f"There is no live picture: {status.outage()}.")

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """Requests are not logged: a page makes several a second, and their text is the viewer's."""

    def version_string(self) -> str:
        return "edgert"

    def _refuse(self, code: HTTPStatus, message: str) -> None:
        self._send(code, "text/plain; charset=utf-8", f"{message}\n".encode())

    def _send(self, code: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(code)
        for header, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(len(body))}.items():
            self.send_header(header, value)
        if code == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", 'Basic realm="edgert"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
