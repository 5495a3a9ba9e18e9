import base64
import contextlib
import os
import socket

import numpy as np
import pytest
from PIL import Image, ImageFilter
from selenium import webdriver

import edgert
from edgert_service.config import Web
from edgert_service.web import is_own_host
from support import need_program
from vision.service.rig import eventually

TOKEN = "0123456789abcdef"
PATHS = ["/", "/page.js", "/picture.jpg", "/status.json", "/metrics"]


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = need_program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    flags = ["headless", "disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update"]
    flags += ["disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(need_program("chromedriver"))) as browser:
        yield browser


def test_the_page_in_chromium(service, pipeline, astronaut):
    name = "<img src=x onerror=alert(1)> & Zoë"
    with edgert.Gallery(service.folder / "faces.db", pipeline) as gallery:
        gallery.add(name, pipeline(astronaut))
    service.start(web=f'token = "{TOKEN}"').ready()
    with chromium() as browser:
        browser.get(f"http://me:{TOKEN}@127.0.0.1:{service.port}/")

        def text(selector):
            return browser.execute_script("return document.querySelector(arguments[0])?.textContent", selector)

        def green_pixels():
            return browser.execute_script(COUNT_GREEN)

        eventually(lambda: text("#camera") == "door" and float(text("#fps").split()[0]) > 1)
        assert text("#events") == "" and green_pixels() == 0
        service.show(astronaut)
        assert eventually(lambda: text("#events .name")) == name
        eventually(lambda: green_pixels() > 500)
        service.show(None)
        eventually(lambda: green_pixels() == 0)
        service.wait_until_idle(Authorization=f"Bearer {TOKEN}")
        service.show(np.asarray(Image.fromarray(astronaut).filter(ImageFilter.GaussianBlur(4))))
        service.wait_until_idle(Authorization=f"Bearer {TOKEN}")
        service.show(None)
        assert eventually(lambda: text("#events .unclear .name")) == "unclear: blurred"
        assert text("#events img") is None and browser.get_log("browser") == []
        service.stop()
        eventually(lambda: text("#state") == "service unreachable")


COUNT_GREEN = """
const context = new OffscreenCanvas(640, 480).getContext("2d");
context.drawImage(document.getElementById("picture"), 0, 0);
const {data} = context.getImageData(0, 0, 640, 480);
return data.filter((red, at) => at % 4 == 0 && data[at + 1] > red + 100).length;
"""


def test_by_default_it_serves_only_this_machine_and_no_viewer_holds_it_up(service, photos):
    service.start().ready()
    assert "http://127.0.0.1:" in service.log()
    for path in PATHS:
        assert service.get(path)[0] == 200
        assert service.get(path, Host=f"rebound.example:{service.port}")[0] == 403
    assert service.get("/../config.py")[0] == 404
    with socket.create_connection(("127.0.0.1", service.port)) as viewer:
        viewer.sendall(b"HEAD / HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert (reply := viewer.makefile("rb").read()).startswith(b"HTTP/1.1 200") and reply.endswith(b"\r\n\r\n")
    with contextlib.ExitStack() as viewers:
        for request in [b"GET /pic", b"GET /picture.jpg HTTP/1.1\r\nHost: localhost\r\n\r\n" * 1000] * 3:
            viewer = viewers.enter_context(socket.create_connection(("127.0.0.1", service.port)))
            viewer.sendall(request)  # and it never reads
        service.show(photos / "a/2.jpg")
        eventually(lambda: service.names() == ["Ann"])
        assert service.get("/picture.jpg")[0] == 200 and service.stop() == 0


def test_a_token_guards_every_path(service):
    service.start(web=f'token = "{TOKEN}"').ready()
    basic = base64.b64encode(f"any:{TOKEN}".encode()).decode()
    for path in PATHS:
        for wrong in "", "Bearer", f"Bearer {TOKEN[:-1]}", "Basic é", "Basic Og==":
            assert service.get(path, Authorization=wrong)[0] == 401
        for right in f"Bearer {TOKEN}", f"Basic {basic}":
            assert service.get(path, Authorization=right)[0] == 200
    assert TOKEN not in service.log()


@pytest.mark.parametrize(
    ("header", "on_loopback", "on_the_network"),
    [
        ("localhost:8080", True, True),
        ("[::1]:8080", True, True),
        ("Door.Example", True, True),
        ("192.0.2.7:8080", False, True),
        (f"{socket.gethostname()}.local", False, True),
        ("localhost.rebound.example", False, False),
        ("127.0.0.1.rebound.example", False, False),
        ("[", False, False),
        ("", False, False),
    ],
)
def test_host_headers(header, on_loopback, on_the_network):
    answers = [is_own_host(header, Web(host=host, names=("door.example",))) for host in ("127.0.0.1", "0.0.0.0")]
    assert answers == [on_loopback, on_the_network]
