import json
import signal
import time

import numpy as np
import pytest
from PIL import Image, ImageFilter

from edgert_service import config, mqtt
from vision.service.rig import eventually

EVENTS, AVAILABILITY, DISCOVERY = "edgert/door/event", "edgert/door/availability", "homeassistant/+/+/+/config"


def names(broker):
    return [json.loads(payload)["name"] for payload in broker.heard(EVENTS)]


def test_home_assistant_over_tls(service, broker, photos):
    service.start(more=broker.section(broker.tls_port) + 'tls = true\nca_file = "ca.pem"').ready()
    eventually(lambda: broker.heard(AVAILABILITY) == ["online"])
    visit, last_seen = map(json.loads, broker.heard(DISCOVERY))
    assert visit["state_topic"] == last_seen["state_topic"] == EVENTS and visit["availability_topic"] == AVAILABILITY
    assert visit["unique_id"] != last_seen["unique_id"]

    service.show(photos / "a/2.jpg")
    (event,) = map(json.loads, eventually(lambda: broker.heard(EVENTS)))
    assert event == service.events()[0] and event["name"] == "Ann" and event["event_type"] in visit["event_types"]

    broker.client.publish("homeassistant/status", "online")
    eventually(lambda: len(broker.heard(DISCOVERY)) == 4)

    assert service.stop() == 0
    broker.stop_listening()
    broker.listen()
    eventually(lambda: broker.heard(AVAILABILITY) == ["offline"] and len(broker.heard(DISCOVERY)) == 2)
    assert not broker.heard(EVENTS) and "hunter2" not in service.log()


def test_an_unclear_visitor_reaches_every_output(service, broker, astronaut):
    service.show(np.asarray(Image.fromarray(astronaut).filter(ImageFilter.GaussianBlur(4))))
    service.start(more=broker.section()).ready()
    eventually(lambda: broker.heard(AVAILABILITY) == ["online"])
    service.wait_until_idle()
    service.show(None)
    (event,) = map(json.loads, eventually(lambda: broker.heard(EVENTS)))
    assert [event[key] for key in ("event_type", "name", "score", "reason")] == ["unclear", "unknown", None, "blurred"]
    assert json.loads(broker.heard(DISCOVERY)[0])["event_types"] == ["known", "unknown", "unclear"]
    eventually(lambda: b'edgert_events_total{event_type="unclear"} 1' in service.get("/metrics")[1])
    assert service.events() == json.loads(service.get("/status.json")[1])["events"] == [event]


def test_a_frozen_dead_or_restarted_broker(service, broker, photos, astronaut):
    service.start(more=broker.section()).ready()
    eventually(lambda: broker.heard(AVAILABILITY) == ["online"])
    broker.process.send_signal(signal.SIGSTOP)
    service.show(photos / "a/2.jpg")
    eventually(lambda: service.names() == ["Ann"])

    broker.stop()
    eventually(lambda: service.metric("mqtt_up") == 0)
    service.show(astronaut)
    eventually(lambda: service.names() == ["Ann", "unknown"])

    broker.start()
    eventually(lambda: broker.heard(AVAILABILITY) == ["online"] and len(broker.heard(DISCOVERY)) == 2)
    service.show(photos / "b/2.jpg")
    eventually(lambda: "Bo" in names(broker))

    service.process.kill()
    eventually(lambda: broker.heard(AVAILABILITY) == ["online", "offline"])


def publisher(broker, **changes):
    settings = {"host": "127.0.0.1", "port": broker.port, "username": "pi", "password": "hunter2", **changes}
    return mqtt.Publisher(config.Mqtt(**settings), "door", ("known", "unknown"))


def test_a_waiting_event_is_sent_only_while_it_is_fresh(broker, monkeypatch):
    client = publisher(broker)
    then = time.monotonic() - 11
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "monotonic", lambda: then)
        client.publish({"name": "stale"})
    client.publish({"name": "a/b/#"})
    with client:
        assert eventually(lambda: names(broker)) == ["a/b/#"]


@pytest.mark.parametrize("fault", ["password", "certificate"])
def test_a_refusal_is_explained(broker, caplog, fault):
    changes = {"password": "hunter3"} if fault == "password" else {"tls": True, "port": broker.tls_port}
    with publisher(broker, **changes) as client:
        eventually(lambda: fault in caplog.text)
        assert not client.connected and "hunter" not in caplog.text
