"""TIR as OpenCL C 1.2 spells it, with no extension: halves are only loaded and stored, and arithmetic is float."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx

from edgert.errors import Error

from ..common import tir
from ..common.elementwise import Math
from ..common.tir import Expr, T, lanes_of, splat, vector_type

WIDTHS = (4, 8, 16)

# TVM asks for cl_khr_fp16 as soon as it sees a half, so it is shown 16-bit integers. Its vector literals are not valid.
PRELUDE = "#define make_float4(a, b, c, d) (float4)(a, b, c, d)\n" + "".join(
    f"#define load_half{n}(p) vload_half{n}(0, (__global const half *)(p))\n"
    f"#define store_half{n}(v, p) vstore_half{n}(v, 0, (__global half *)(p))\n"
    for n in ("", *WIDTHS)
)


class Buffer:
    """A kernel's parameter. Whatever it holds is read and written as floats, at any element's offset."""

    def __init__(self, dtype: str) -> None:
        if dtype == "float64":
            raise Error("OpenCL kernels cannot take a picture of float64. Export the model with a float32 input.")
        self._half, self._dtype = dtype == "float16", "uint16" if dtype == "float16" else dtype
        self._handle = T.arg("buffer", T.handle(self._dtype, "global"))

    def declare(self) -> None:
        """Comes after all of the parameters."""
        self.elements = T.decl_buffer((2**31 - 1,), self._dtype, data=self._handle, layout=None)

    def read(self, offset: Expr, lanes: int = 1) -> Expr:
        """The expression that loads; `load` evaluates it on the spot."""
        element = self.elements[offset]
        if self._half:
            return T.call_pure_extern(vector_type(lanes), f"load_half{_suffix(lanes)}", T.address_of(element))
        if lanes == 1:
            return element.astype("float32")
        return T.call_pure_extern(vector_type(lanes), f"vload{lanes}", 0, T.address_of(element))

    def load(self, offset: Expr, lanes: int = 1, inside: Expr = True, otherwise: float = 0) -> Expr:
        """Touches no memory unless `inside` holds."""
        value = self.read(offset, lanes)
        return tir.bind(value if inside is True else T.if_then_else(inside, value, splat(otherwise, lanes)))

    def store(self, offset: Expr, value: Expr) -> None:
        lanes, address = lanes_of(value), T.address_of(self.elements[offset])
        if self._half:
            tir.call(f"store_half{_suffix(lanes)}", value, address)
        elif lanes == 1:
            T.buffer_store(self.elements, value.astype(self._dtype), [offset])
        else:
            tir.call(f"vstore{lanes}", value, 0, address)


def _suffix(lanes: int) -> str:
    return "" if lanes == 1 else str(lanes)


def lane(vector: Expr, number: int) -> Expr:
    return tirx.Shuffle([vector], [number])


def vector_of(scalars: Sequence[Expr]) -> Expr:
    """Up to four floats, and zeros after them."""
    padding = [splat(0, 1)] * (4 - len(scalars))
    return tir.bind(T.call_pure_extern("float32x4", "make_float4", *scalars, *padding))


def global_id(dimension: int) -> Expr:
    return tir.bind(T.call_pure_extern("int32", "get_global_id", dimension))


def all_of(*conditions: Expr) -> Expr:
    """`True` stands for a condition that is known to hold."""
    unknown = [condition for condition in conditions if condition is not True]
    return tirx.all(*unknown) if unknown else True


def multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
    """Drivers contract this into whatever their hardware has, whereas `fma` is emulated on some."""
    return a * b + c


class _OpenClMath(Math):
    column, call = "gpu", staticmethod(T.call_pure_extern)

    def maximum(self, a: Expr, b: Expr) -> Expr:
        """OpenCL's own `max` and `min` would turn a NaN into a plausible number."""
        return tirx.Select(a < b, b, a)

    def minimum(self, a: Expr, b: Expr) -> Expr:
        return tirx.Select(b < a, b, a)

    def snap(self, x: Expr, scale: Expr, low: Expr, high: Expr) -> Expr:
        steps = tir.bind(self.apply("round", tirx.Div(x, scale)))
        return self.minimum(tir.bind(self.maximum(steps, low)), high) * scale

    def gate(self, value: Expr, x: Expr) -> Expr:
        return tirx.Div(value, splat(1, lanes_of(x)) + self.apply("exp", x * splat(-1, lanes_of(x))))


MATH = _OpenClMath()


def generate(functions: dict[str, Any]) -> str:
    """Has TVM's OpenCL generator write the functions as kernels."""
    target = tvm.target.Target("opencl")
    attributes = {"calling_conv": int(tvm.ir.CallingConv.DEVICE_KERNEL_LAUNCH), "tirx.noalias": True}
    module = tvm.IRModule({name: f.with_attr({"global_symbol": name, **attributes}) for name, f in functions.items()})
    built = tvm.get_global_func("target.build.opencl")(tirx.transform.BindTarget(target)(module), target)
    return PRELUDE + str(built.inspect_source())
