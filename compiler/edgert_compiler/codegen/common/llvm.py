"""Collects TIR functions for one core, and has TVM's LLVM generator compile them."""

from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.script.ir_builder import IRBuilder

from edgert.errors import Error

from ...targets.cpus import VNNI, Core, Target
from . import tir
from .naming import Functions
from .tir import Expr, Pointer, T

_TRIPLES: dict[str, dict[str, Any]] = {
    "x86_64": {"mtriple": "x86_64-unknown-linux-gnu"},
    # A Cortex-A53 can get a 64-bit multiply-add wrong straight after a load or store. No inline loop ends in one.
    "aarch64": {"mtriple": "aarch64-unknown-linux-gnu", "mattr": ["+neon", "+fix-cortex-a53-835769"]},
    # With a three-part triple LLVM calls helpers that no library supplies.
    "armv7l": {"mtriple": "armv7a-unknown-linux-gnueabihf", "mattr": ["+neon"], "mfloat-abi": "hard"},
}
# LLVM 22's loop vectoriser gives wrong values for an index such as `i & 3`.
_OPTIONS = ["-vectorize-loops:bool=0"]
# Emits no instruction, but LLVM neither unrolls a loop that has it nor inlines a function.
_NO_COPIES = """declare void @llvm.sideeffect()
define void @no_copies() alwaysinline {
  call void @llvm.sideeffect() noduplicate
  ret void
}"""
_WRAPPING = """define {0} @wrapping_{1}{2}({0} %a, {0} %b) alwaysinline {{
  %result = {1} {0} %a, %b
  ret {0} %result
}}"""
_ARGUMENT = """define ptr @argument(ptr %args, i32 %number) alwaysinline {
  %at = getelementptr ptr, ptr %args, i32 %number
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}"""


def _as_written(function: Any, prelude: str) -> Any:
    """The generators have unrolled what pays. LLVM's own unrolling causes spills, and on some loops never ends."""
    mark = tirx.Evaluate(tirx.call_extern("void", "no_copies"))

    def marked(loop: Any) -> Any:
        return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, tirx.SeqStmt([mark, loop.body]))

    body = tvm_ffi.structural_map(function.body, (tirx.For, marked))
    return function.with_body(tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(prelude), body))


class KernelModule:
    def __init__(self, target: Target, core: Core) -> None:
        self.core = core
        options = {"kind": "llvm", "mcpu": core.cpu, "cl-opt": _OPTIONS, **_TRIPLES[target.architecture]}
        if VNNI in target.features:
            options["mattr"] = ["+avx512vnni"]
        self.llvm = tvm.target.Target(options)
        self._core_name = f"_{core.cpu.rpartition('-')[2]}" if len(target.cores) > 1 else ""
        types = {"": f"<{target.lanes} x i32>", "_int64": "i64"}
        wrapping = (_WRAPPING.format(types[suffix], name, suffix) for suffix in types for name in ("add", "sub", "mul"))
        self._prelude = "\n".join([_NO_COPIES, *wrapping])
        self._functions = Functions()

    def add(self, function: Any, stem: str) -> str:
        return self._functions.add(function, stem + self._core_name)

    def function(self, stem: str, pointers: list[str], integers: int, body: Callable[..., None]) -> str:
        """A function of pointers to the given types, and then of integers."""
        with IRBuilder() as builder, T.prim_func():
            handles = [T.arg("pointer", T.handle()) for _ in pointers]
            numbers = [T.arg("number", T.int32()) for _ in range(integers)]
            body(*map(Pointer.to, handles, pointers), *numbers)
        return self.add(builder.get(), stem)

    def kernel(self, stem: str, body: Callable[[Expr, Expr, Expr, Expr], None]) -> str:
        """An entry point, with the signature that the executor calls."""
        with IRBuilder() as builder, T.prim_func():
            parameters = [("args", T.handle()), ("begin", T.int32()), ("end", T.int32()), ("scratch", T.handle())]
            variables = [T.arg(*parameter) for parameter in parameters]
            with tir.llvm_definitions(_ARGUMENT):
                body(*variables)
        return self.add(builder.get(), stem)

    @staticmethod
    def argument(args: Expr, number: int, dtype: str = "float32") -> Pointer:
        return Pointer.to(T.call_extern("handle", "argument", args, number), dtype)

    def compile(self) -> Any:
        """Without MakePackedAPI and LowerTVMBuiltin, parameters stay pointers and nothing calls TVM's runtime."""
        functions = {name: _as_written(function, self._prelude) for name, function in self._functions.by_symbol.items()}
        module = tvm.IRModule({name: f.with_attr("global_symbol", name) for name, f in functions.items()})
        module = tirx.transform.BindTarget(self.llvm)(module)
        try:
            return tvm.get_global_func("target.build.llvm")(module, self.llvm)
        except tvm.error.InternalError as error:
            raise Error(
                "The model uses an operator on a type that edgert cannot compile. Cut it with --cut."
            ) from error
