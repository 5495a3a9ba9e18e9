"""How kernels may order a convolution's sums, and so round them. Number formats are chosen on these promises."""

from ..graph.nodes import Conv

HALF_RUN = 32  # the most products that are summed in half precision before they join the float sums


def suits_winograd(conv: Conv) -> bool:
    return (
        conv.groups == 1
        and not conv.exact
        and conv.weights.shape[3] >= 8
        and all((axis.size, axis.stride, axis.dilation) == (3, 1, 1) for axis in (conv.rows, conv.columns))
    )
