"""Bundles of nearby centres: the leaves of a k-d tree."""

from typing import NamedTuple

import numpy as np

from ..._arrays import Host
from ._tiles import GROUP, padded

BOX = 16
"""The fewest centres that are worth a bounding box."""


class Bundles(NamedTuple):
    members: Host
    """The centres, one bundle after another, padded to whole groups."""
    size: int
    box_size: int
    """The centres in a *box*: a node of the tree, with one or more bundles."""
    middles: Host
    """(levels, boxes): where the node that starts at a box is split, if it is."""
    axes: Host
    cuts: Host
    """By box, the column and the value at which the tree splits just before it."""


def bundle_centers(centers: Host, least_size: int) -> Bundles:
    (k, d), size = centers.shape, padded(least_size, GROUP)
    box_size = padded(BOX, size)
    members = np.arange(padded(k, GROUP), dtype=np.int32)
    n_boxes = -(-k // box_size)
    axes, cuts, levels = np.zeros(n_boxes, np.intp), np.zeros(n_boxes), []
    # A few columns of a wide array find compact bundles about as well as all do.
    stride = d // 32 + 1
    columns = np.ascontiguousarray(centers[:, ::stride].T)
    positions, starts = np.arange(k), np.zeros(1, np.intp)
    while (lengths := np.diff(starts, append=k)).max() > size:
        values = columns.take(members[:k], axis=1)
        lows = np.minimum.reduceat(values, starts, axis=1)
        spans = np.maximum.reduceat(values, starts, axis=1) - lows
        nodes, widest = np.arange(len(starts)), spans.argmax(axis=0)
        keys = values[widest.repeat(lengths), positions]
        # One sort orders every node, once the keys of each have a range of their own.
        low, span = lows[widest, nodes], spans[widest, nodes]
        shares = (keys - low.repeat(lengths)) / np.where(span, span, 1).repeat(lengths)
        order = np.argsort(2 * nodes.repeat(lengths) + shares)
        members[:k] = members[order]
        units = np.where(large := lengths > box_size, box_size, size)
        middles = starts + -(-lengths // (2 * units)) * units
        boxes = middles[large] // box_size
        axes[boxes], cuts[boxes] = widest[large] * stride, keys[order[middles[large]]]
        if len(boxes):
            levels.append(np.arange(n_boxes))
            levels[-1][starts[large] // box_size] = boxes
        starts = np.sort(np.append(starts, middles[lengths > size]))
    table = np.array(levels, np.intp).reshape(-1, n_boxes)
    return Bundles(members, size, box_size, table, axes, cuts)
