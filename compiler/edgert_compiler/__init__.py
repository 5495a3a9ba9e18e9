"""The workstation half of edgert: from a source model to a bundle."""

from edgert.errors import require_workstation_python

from .numpy_scalars import pass_as_numbers

require_workstation_python()
pass_as_numbers()
