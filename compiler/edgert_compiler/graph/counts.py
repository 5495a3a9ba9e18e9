"""Follows a counted batch of regions through the layers that take it, so that they compute only the regions in use."""

from ..bounded.routines import Fill
from .nodes import Generic, Graph, Node, Value


def batch_counts(graph: Graph) -> dict[Node, Value]:
    """For each such layer, the int32 that says how much of its batch is in use."""
    counts, found = dict[Value, Value](), {}
    for node in graph.nodes:
        if isinstance(node.operation, Generic) and node.operation.routine:
            if isinstance(node.operation.routine, Fill) and node.operation.routine.counts_batch:
                counts[node.outputs[0]] = node.outputs[1]
            continue
        for source in node.inputs:
            if source in counts and source.shape[:1] == node.output.shape[:1]:
                counts[node.output] = found[node] = counts[source]
    return found
