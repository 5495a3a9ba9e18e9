"""What the loop has seen lately, for the page and for Prometheus. The loop only stores; viewers do the drawing."""

from __future__ import annotations

import io
import threading
import time
from collections import deque
from typing import TYPE_CHECKING, Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from edgert.pictures.annotation import Mark, annotate

from .camera import Camera
from .events import Event
from .sources import Frame

if TYPE_CHECKING:
    from .mqtt import Publisher

_RATE_SECONDS = 3
_PICTURE_SIDE = 960
_SECONDS_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Status:
    def __init__(self, name: str, camera: Camera, kinds: tuple[str, ...], broker: Publisher | None) -> None:
        self._name, self._camera, self._broker = name, camera, broker
        self._view: tuple[Frame, list[Mark]] | None = None
        self._drawn: tuple[object, bytes | None] = (None, None)
        self._drawing = threading.Lock()
        self._events: deque[Event] = deque(maxlen=50)
        self._handled: deque[float] = deque(maxlen=1000)
        self._idle, self._latency = False, 0.0
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)
        self._idle_frames = prometheus.Counter("edgert_idle_frames", "Frames in which nothing moved", registry=registry)
        self._visits = prometheus.Counter("edgert_events", "Visits", ["event_type"], registry=registry)
        self._analysis, self._age = (
            prometheus.Histogram(metric, meaning, buckets=_SECONDS_BUCKETS, registry=registry)
            for metric, meaning in (
                ("edgert_analysis_seconds", "Time spent on each analysed frame"),
                ("edgert_frame_age_seconds", "Time from a frame's arrival to its result"),
            )
        )
        for kind in kinds:
            self._visits.labels(kind)

    def show(self, frame: Frame, marks: list[Mark], analysis_seconds: float | None) -> None:
        """Records a frame. `analysis_seconds` is None if nothing moved in it."""
        now = time.monotonic()
        self._view, self._idle = (frame, marks), analysis_seconds is None
        self._handled.append(now)
        if analysis_seconds is None:
            self._idle_frames.inc()
        else:
            self._latency = analysis_seconds
            self._analysis.observe(analysis_seconds)
            self._age.observe(now - frame.arrival)

    def clear_marks(self) -> None:
        if self._view:
            self._view = self._view[0], []

    def publish(self, event: Event) -> None:
        self._events.appendleft(event)
        self._visits.labels(event["event_type"]).inc()

    def outage(self) -> str | None:
        """Why the newest frame is not live."""
        recent = self._handled and time.monotonic() - self._handled[-1] < _RATE_SECONDS
        return self._camera.problem or (None if recent else "waiting for a frame")

    def summary(self) -> dict[str, Any]:
        now = time.monotonic()
        recent = [moment for moment in self._handled.copy() if now - moment < _RATE_SECONDS]
        outage = self.outage()
        return {
            "camera": self._name,
            "state": "no picture" if outage else "idle" if self._idle else "watching",
            "reason": outage,
            "fps": round((len(recent) - 1) / (now - recent[0]), 1) if len(recent) > 1 and not outage else 0,
            "analysis_ms": round(self._latency * 1000, 1),
            "mqtt": self._broker and self._broker.connected,
            "events": list(self._events.copy()),
        }

    def picture(self) -> bytes | None:
        """The newest frame as an annotated JPEG, unless the camera is down. It is drawn once for all viewers."""
        if self._camera.problem:
            return None
        with self._drawing:
            view = self._view
            if view is not None and view is not self._drawn[0]:
                encoded = io.BytesIO()
                annotate(view[0].picture, view[1], _PICTURE_SIDE).save(encoded, "JPEG", quality=85)
                self._drawn = view, encoded.getvalue()
            return self._drawn[1]

    def metrics(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def collect(self) -> list[Any]:
        camera = self._camera
        metrics = [
            CounterMetricFamily("edgert_camera_frames", "Frames that the camera delivered", camera.frames),
            CounterMetricFamily("edgert_camera_reopenings", "Times that the camera failed", camera.reopenings),
            GaugeMetricFamily(
                "edgert_camera_up", "Whether frames are coming", camera.frames > 0 and not camera.problem
            ),
        ]
        if self._broker:
            metrics.append(
                GaugeMetricFamily("edgert_mqtt_up", "Whether the broker is connected", self._broker.connected)
            )
        return metrics
