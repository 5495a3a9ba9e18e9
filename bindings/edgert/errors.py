"""The exceptions that edgert raises."""

import sys

WORKSTATION_PYTHON = (3, 14)  # .python-version


class Error(Exception):
    """The base of everything that edgert raises. The message gives the cause and the remedy."""


def require_workstation_python() -> None:
    """Called before the compiler's modules are imported, which a board's Python could not even parse."""
    if sys.version_info < WORKSTATION_PYTHON:
        needed, found = ("{}.{}".format(*version) for version in (WORKSTATION_PYTHON, sys.version_info))
        raise Error(f"The compiler needs Python {needed}, and this is {found}. Only running bundles works here.")
