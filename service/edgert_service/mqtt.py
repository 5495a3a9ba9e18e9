"""Events over MQTT, with Home Assistant's discovery. The network is only ever touched by paho's own thread."""

import json
import logging
import re
import ssl
import sys
import threading
import time
from collections import deque
from typing import Any, Self

import paho.mqtt.client as paho

from edgert.errors import Error

from . import config
from .events import Event

log = logging.getLogger(__name__)

# An event waits this long for a broker. Any later, it could open a door for somebody who has left.
EVENT_LIFETIME_SECONDS = 10
_KEEPALIVE_SECONDS = 15
_STOP_SECONDS = 2


def new_client() -> paho.Client:
    """Debian 12 has paho 1.6, which has only the first version of the callbacks. Those here accept either."""
    versions = getattr(paho, "CallbackAPIVersion", None)
    return paho.Client(versions.VERSION2) if versions else paho.Client()


class Publisher:
    def __init__(self, settings: config.Mqtt, camera: str, kinds: tuple[str, ...]) -> None:
        self.connected = False
        self._settings, self._camera, self._kinds = settings, camera, kinds
        self._events = f"{settings.prefix}/{camera}/event"
        self._availability = f"{settings.prefix}/{camera}/availability"
        self._node = re.sub(r"[^\w-]", "_", f"{settings.prefix}_{camera}", flags=re.ASCII)
        self._waiting: deque[tuple[float, str]] = deque(maxlen=100)
        self._lock = threading.Lock()
        self._complaint: str | None = None
        self._stopping = False
        self._client = client = new_client()
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_failure
        client.on_disconnect = self._on_disconnect
        client.on_message = self._on_home_assistant_status
        client.will_set(self._availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, EVENT_LIFETIME_SECONDS // 2)
        if settings.username:
            client.username_pw_set(settings.username, settings.password)
        if settings.tls:
            client.tls_set_context(_tls_context(settings))

    def __enter__(self) -> Self:
        port = self._settings.port or (8883 if self._settings.tls else 1883)
        self._client.connect_async(self._settings.host, port, _KEEPALIVE_SECONDS)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        if self.connected:  # a broker sends no last will after a clean disconnection
            self._client.publish(self._availability, "offline", retain=True)
        self._client.disconnect()
        # paho's thread may be waiting for a dead broker, and loop_stop would wait with it.
        stopper = threading.Thread(target=self._client.loop_stop, daemon=True)
        stopper.start()
        stopper.join(_STOP_SECONDS)

    def publish(self, event: Event) -> None:
        self._waiting.append((time.monotonic(), json.dumps(event)))
        self._flush()

    def _flush(self) -> None:
        with self._lock:
            while self.connected and self._waiting:
                created, payload = self._waiting.popleft()
                if time.monotonic() - created <= EVENT_LIFETIME_SECONDS:
                    # Never retained, and at QoS 0, which neither paho nor a broker sends again later.
                    self._client.publish(self._events, payload)

    def _on_connect(self, client: paho.Client, _data: Any, _flags: Any, result: Any, *_: Any) -> None:
        if result != 0:
            self._complain(f"refuses the connection ({paho.connack_string(result)}); check the username and password")
            return
        log.info("connected to the MQTT broker %s", self._settings.host)
        if self._settings.discovery:
            client.subscribe(f"{self._settings.discovery_prefix}/status")
            self._announce()
        client.publish(self._availability, "online", retain=True)
        self.connected, self._complaint = True, None
        self._flush()

    def _on_failure(self, *_: Any) -> None:
        self._complain(f"cannot be reached ({sys.exc_info()[1]})")  # paho calls this while it handles the exception

    def _on_disconnect(self, *_: Any) -> None:
        self.connected = False
        if not self._stopping and self._complaint is None:
            self._complain("closed the connection")

    def _on_home_assistant_status(self, _client: paho.Client, _data: Any, message: paho.MQTTMessage) -> None:
        if message.payload == b"online":
            self._announce()

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            log.warning("the MQTT broker %s %s; trying again", self._settings.host, complaint)
        self._complaint = complaint

    def _announce(self) -> None:
        entities: dict[str, dict[str, Any]] = {
            "event/{}/visit": {"name": "Visit", "event_types": self._kinds},
            "sensor/{}/last_seen": {
                "name": "Last seen",
                "value_template": "{{ value_json.name }}",
                "json_attributes_topic": self._events,
                "force_update": True,  # a second visit by the same person is news too
            },
        }
        for entity, own in entities.items():
            payload = {
                **own,
                "unique_id": f"{self._node}_{entity.rpartition('/')[2]}",
                "state_topic": self._events,
                "availability_topic": self._availability,
                "device": {"identifiers": [self._node], "name": self._camera, "manufacturer": "edgert"},
            }
            topic = f"{self._settings.discovery_prefix}/{entity.format(self._node)}/config"
            self._client.publish(topic, json.dumps(payload), retain=True)


def _tls_context(settings: config.Mqtt) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.ca_file:  # Mosquitto's guide makes one without the key usage that Python 3.13 asks of an authority
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.certificate_file:
            context.load_cert_chain(settings.certificate_file, settings.key_file)
    except OSError as error:
        raise Error(f"cannot load mqtt's ca_file, certificate_file or key_file, which must be PEM: {error}") from None
    return context
