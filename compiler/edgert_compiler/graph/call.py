"""One Relax call, as the functions that lower it see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .views import Builder, View


@dataclass
class Call:
    builder: Builder
    name: str  # the operator, without "relax."
    arguments: list[Any]  # views, numbers, and lists of either
    attributes: Any
    shapes: list[tuple[int, ...]]  # of the results
    dtype: str  # of the first
    generic: Callable[[], Any]  # lowers the call through TOPI
    exact: bool  # its last bit shows

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[0]


# None means that this case has no fast path.
Lowered = View | list[View] | None
Handler = Callable[[Call], Lowered]
