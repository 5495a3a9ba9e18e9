"""Proves that an embedder, with its preprocessing, tells pictures apart."""

from edgert.errors import Error
from edgert.faces.yardstick import measure_yardstick
from edgert.manifest import Description

from ..codegen.common.program import Program
from .comparing import loaded


def with_yardstick(description: Description, program: Program) -> Description:
    """Measuring it here spares every board that work when it opens a gallery."""
    with loaded(program) as model:
        model.description = description
        try:
            return description._replace(yardstick=measure_yardstick(model).packed())
        except Error as error:
            raise Error(f"No bundle was written: {error}") from None
