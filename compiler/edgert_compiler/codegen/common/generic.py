"""Turns a function from TOPI into a kernel, with no schedule beyond what LLVM finds."""

import re
from typing import Any

import tvm
from tvm import s_tir, tirx

from ...graph.nodes import Generic, Node, Value, unsupported_operator
from . import tir
from .llvm import KernelModule
from .naming import stem
from .routines import RoutineWork

_NEEDS_TVM_RUNTIME = re.compile(r"call_packed|T\.parallel|tvm_stack_")


class GenericWork:
    generic, items = True, 1

    def __init__(self, node: Node, operation: Generic) -> None:
        # Its intermediates live in the arena, because a large softmax would overflow the stack.
        inner = [Value(tuple(map(int, each.shape)), str(each.dtype)) for each in _root_buffers(operation.function)]
        self.name, self.values, self._operation = operation.name, [*node.sources, *node.outputs, *inner], operation
        self.fault = operation.fault

    def emit(self, module: KernelModule, status: int = 0) -> str:
        """A guard takes the status word after its values, and reports its fault as the number `status`."""
        return _emit(self._operation, module, stem(self.values[0].dtype, f"generic {self.name}"), status)


type Work = GenericWork | RoutineWork


def work_of(node: Node, operation: Generic) -> Work:
    return RoutineWork(node, operation.routine) if operation.routine else GenericWork(node, operation)


def _root_buffers(function: Any) -> list[Any]:
    return list(function.body.block.alloc_buffers) if isinstance(function.body, s_tir.SBlockRealize) else []


def _emit(operation: Generic, module: KernelModule, name: str, status: int) -> str:
    function = operation.function
    if _NEEDS_TVM_RUNTIME.search(function.script()):
        raise unsupported_operator(operation.name)
    body, extra = function.body, _root_buffers(function)
    if extra:
        body = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body.block.body))
    blocks, loops = s_tir.transform, tirx.transform
    lower = tvm.transform.Sequential([
        loops.BindTarget(module.llvm), blocks.LowerInitBlock(), blocks.PlanAndUpdateBufferAllocationLocation(),
        blocks.ConvertBlocksToOpaque(), blocks.CompactBufferAllocation(), blocks.LowerMatchBuffer(),
        blocks.LowerOpaqueBlock(), loops.FlattenBuffer(), loops.NarrowDataType(32), loops.VectorizeLoop(),
        loops.StmtSimplify(), loops.LowerIntrin(),
    ])  # fmt: skip
    function = tirx.PrimFunc([*function.params, *extra], body).with_attr("global_symbol", "generic")
    try:
        function = lower(tvm.IRModule({"generic": function}))["generic"]
    except tvm.error.InternalError as error:
        raise unsupported_operator(operation.name) from error
    buffers = list(function.params)
    pointers = [tirx.Var(b.name, tvm.ir.PointerType(tvm.ir.PrimType(str(b.dtype)), "global")) for b in buffers]
    declarations = [tirx.DeclBuffer(buffer, data=pointer) for buffer, pointer in zip(buffers, pointers, strict=True)]
    inner = module.add(tirx.PrimFunc(pointers, tirx.SeqStmt([*declarations, function.body])), name)

    def kernel(args: tir.Expr, *_: tir.Expr) -> None:
        tir.call(inner, *(module.argument(args, n) for n in range(len(buffers))))
        if status:
            found, word = (module.argument(args, len(buffers) + n, "int32") for n in (-1, 0))
            with tir.when(tirx.all(found.load() > 0, word.load() < 1)):  # a later fault may only follow from the first
                word.store(0, tirx.const(status, "int32"))

    return module.kernel(name, kernel)
