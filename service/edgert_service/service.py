"""The loop: the newest frame, the motion gate, the recogniser, visits, and the outputs."""

import logging
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack

from .camera import Camera
from .config import Config
from .events import Event, JsonLines, describe
from .motion import MotionGate
from .notify import Notifier
from .recognisers import Sighting, open_recogniser
from .sources import Frame
from .status import Status
from .visits import STRANGER_FACTOR, Visits
from .web import WebServer

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


class _Service:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._name = config.camera.name
        self.camera = Camera(config.camera)
        self._recognise = open_recogniser(config, resources)
        self._visits = Visits(config.events.frames, config.events.gap_seconds, self._recognise.threshold)
        # Enough frames to decide about somebody who walks in and then stands quite still.
        self._gate = MotionGate(config.camera.motion, settling=(STRANGER_FACTOR + 1) * config.events.frames)
        self._outputs: list[Callable[[Event], None]] = [JsonLines(config.events.file).publish]
        broker = None
        if config.mqtt:
            from .mqtt import Publisher

            broker = Publisher(config.mqtt, self._name, self._recognise.kinds)
            self._outputs.append(broker.publish)
        self._status = Status(self._name, self.camera, self._recognise.kinds, broker)
        self._outputs.append(self._status.publish)
        if config.web.enabled:
            resources.enter_context(WebServer(config.web, self._status))
        if broker:
            resources.enter_context(broker)
        resources.enter_context(self.camera)
        self._reopenings = 0

    def state(self) -> str:
        camera = self.camera
        doing = f"{'watching' if camera.frames else 'opening'} {camera.source.name}"
        return camera.problem or self._recognise.problem or doing

    def handle(self, frame: Frame) -> None:
        if self._recognise.changed():
            self._visits.forget_names()
            self._gate.wake()
        start = time.monotonic()
        if self._gate.admits(frame.brightness):
            arrivals = self._visits.update(self._recognise(frame.picture), frame.arrival)
            self._status.show(frame, self._visits.marks(), time.monotonic() - start)
        else:
            arrivals = self._visits.hold(frame.arrival)
            self._status.show(frame, self._visits.marks(), None)
        self._announce(arrivals)

    def notice_outage(self) -> None:
        if self._reopenings != self.camera.reopenings:
            self._reopenings = self.camera.reopenings
            self.lose_sight()

    def lose_sight(self) -> None:
        """Whoever is in the next frame may be somebody else, even if nothing seems to have moved."""
        self._announce(self._visits.interrupt())
        self._status.clear_marks()
        self._gate.wake()

    def _announce(self, arrivals: list[Sighting]) -> None:
        for sighting in arrivals:
            event = describe(sighting, self._name)
            for publish in self._outputs:
                publish(event)


def serve(config: Config) -> None:
    """Runs until SIGTERM or SIGINT, or to the end of a video file."""
    notifier = Notifier()
    signals: list[int] = []
    for ending in signal.SIGTERM, signal.SIGINT:
        signal.signal(ending, lambda number, _: signals.append(number))
    with ExitStack() as resources:
        service = _Service(config, resources)
        resources.callback(notifier.stopping)
        camera = service.camera
        while not signals:
            try:
                frame = camera.take(_POLL_SECONDS)
            except EOFError:
                log.info("%s has ended", camera.source.name)
                service.lose_sight()
                return
            service.notice_outage()
            notifier.status(service.state())
            if frame:
                service.handle(frame)
                notifier.progress()
