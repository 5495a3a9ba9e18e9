"""A statement that comes with a model, and is no part of its graph."""

from dataclasses import dataclass

from .imported import Stated


@dataclass(frozen=True, kw_only=True)
class Metadata(Stated):
    """It only supplies defaults. Its mean and std give real values, even where the input is quantised."""

    origin: str  # its kind, as a user is told
