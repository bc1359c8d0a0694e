"""Nested dissection: an order of elimination in which a sparse factor stays sparse.

A few nodes that separate a graph come last, after its parts, which are ordered likewise. A
breadth-first search shows where to cut, and a maximum flow finds the fewest nodes near there.
"""

from typing import Any

import numpy as np

from distmv._utils.arrays import Array
from distmv._utils.jit import compiled, compiled_helper

_LEAF_NODES = 24
# The flow runs through this many levels on each side of the middle, in parts of so many nodes.
_BAND, _LEAST_FLOW_NODES = 1, 500
# A level, where a node is not in the part that is being cut, or has not been reached yet.
_OUTSIDE, _UNSEEN = -2, -1
# What comes before a node on its path, where it has none, or is the first.
_FREE, _SOURCE = -1, -2
_NEAR, _FAR, _BETWEEN = 0, 1, 2
_ENTERED, _LEFT = 0, 1


@compiled_helper
def _search(
    pointers: Array, links: Array, levels: Array, queue: Array, start: int, root: Any
) -> Any:
    """Number the unseen nodes by their steps from `root`, and queue them. Gives the queue's end."""
    queue[start], levels[root] = root, 0
    head, end = np.uint64(start), np.uint64(start + 1)
    while head < end:
        node = queue[head]
        head, level = head + np.uint64(1), levels[node] + 1
        for place in range(pointers[node], pointers[node + np.uint32(1)]):
            other = links[place]
            if levels[other] == _UNSEEN:
                levels[other], queue[end] = level, other
                end += np.uint64(1)
    return np.int64(end)


@compiled
def search_pieces(pointers: Array, links: Array, roots: Array) -> tuple[Array, Array, Array]:
    """The nodes in breadth-first order, each node's piece, and its steps from the piece's root.

    `roots` has all the nodes, in the order in which to try them.
    """
    size = len(pointers) - 1
    queue, pieces = np.empty(size, np.uint32), np.empty(size, np.int64)
    levels, start, count = np.full(size, _UNSEEN, np.int32), 0, 0
    for root in roots:
        if levels[root] == _UNSEEN:
            end = _search(pointers, links, levels, queue, start, root)
            for node in queue[start:end]:
                pieces[node] = count
            start, count = end, count + 1
    return queue, pieces, levels


@compiled
def dissect(pointers: Array, links: Array) -> tuple[Array, Array]:
    """The nodes in order, and the bounds of its runs: each is a separator, or a small part."""
    size = len(pointers) - 1
    order, queue = np.arange(size).astype(np.uint32), np.empty(size, np.uint32)
    levels, starts_run = np.full(size, _OUTSIDE, np.int32), np.zeros(size + 1, np.bool_)
    sides = np.empty(size, np.int8)
    flow = (
        np.empty(size, np.int32),
        np.empty((size, 2), np.int32),
        np.empty((size + 1, 3), np.int64),
    )
    parts = [(0, size, False)]
    while parts:
        low, high, is_connected = parts.pop()
        starts_run[low] = starts_run[high] = True
        if high - low <= _LEAF_NODES:
            continue
        nodes, found = order[low:high], queue[low:high]
        for node in nodes:
            levels[node] = _UNSEEN
        if is_connected:  # the last search ended at one of its far ends
            _search(pointers, links, levels, queue, low, nodes[-1])
            _choose_sides(pointers, links, levels, found, sides, flow)
            place = low
            for side in range(3):
                start = place
                for node in found:
                    if sides[node] == side:
                        order[place], place = node, place + 1
                if side != _BETWEEN:
                    parts.append((start, place, False))
        else:
            start = low
            for node in nodes:
                if levels[node] == _UNSEEN:
                    end = _search(pointers, links, levels, queue, start, node)
                    parts.append((start, end, True))
                    start = end
            for place in range(low, high):
                order[place] = queue[place]
        for node in found:
            levels[node] = _OUTSIDE
    return order, np.flatnonzero(starts_run)


@compiled_helper
def _choose_sides(
    pointers: Array, links: Array, levels: Array, found: Array, sides: Array, flow: Any
) -> None:
    """For the nodes of a connected part, in the order in which a search has `found` them."""
    depth = levels[found[-1]]
    if depth < 2:
        for node in found:
            sides[node] = _BETWEEN
        return
    ends = np.zeros(depth + 1, np.int64)
    for place in range(len(found)):
        ends[levels[found[place]]] = place + 1
    middle, least = 1, np.inf
    for level in range(1, depth):
        cost = (ends[level] - ends[level - 1]) / (ends[level - 1] * (len(found) - ends[level]))
        if cost < least:
            middle, least = level, cost
    band = min(_BAND * (len(found) >= _LEAST_FLOW_NODES), middle // 3, (depth - middle) // 3)
    for node in found:
        sides[node] = _NEAR if levels[node] <= middle + band else _FAR
    first, last = ends[middle - band - 1], ends[middle + band]
    _cut_band(pointers, links, levels, found[first:last], sides, flow)


@compiled_helper
def _cut_band(
    pointers: Array, links: Array, levels: Array, band: Array, sides: Array, flow: Any
) -> None:
    """Find as many disjoint paths through some levels as can be, and so the fewest nodes to cut.

    A search enters a node and then leaves it. One that enters another path's node takes over the
    rest of that path, and goes on from the node before.
    """
    before, marks, stack = flow
    lowest, highest = levels[band[0]], levels[band[-1]]
    for node in band:
        before[node], marks[node, _ENTERED], marks[node, _LEFT] = _FREE, 0, 0
    turn, has_grown = 0, True
    while has_grown:
        turn, has_grown = turn + 1, False
        for root in band:
            if levels[root] > lowest:
                break
            top, target = -1, np.int64(root)
            while True:
                if target >= 0:
                    marks[target, _ENTERED] = turn
                    node = target if before[target] == _FREE else np.int64(before[target])
                    if node >= 0 and marks[node, _LEFT] != turn:
                        top, marks[node, _LEFT] = top + 1, turn
                        stack[top, 0], stack[top, 1], stack[top, 2] = target, node, pointers[node]
                if top < 0:
                    break
                node, target = stack[top, 1], np.int64(-1)
                if stack[top, 2] == pointers[node]:  # a step forward is tried first
                    for place in range(pointers[node], pointers[node + 1]):
                        other = links[place]
                        if levels[other] > levels[node] and (
                            levels[other] > highest
                            or (before[other] == _FREE and marks[other, _ENTERED] != turn)
                        ):
                            target = np.int64(other)
                            break
                while target < 0 and stack[top, 2] < pointers[node + 1]:
                    other = links[stack[top, 2]]
                    stack[top, 2] += 1
                    if levels[other] >= lowest and marks[other, _ENTERED] != turn:
                        target = np.int64(other)
                if target < 0 and marks[node, _ENTERED] != turn:  # back along its own path
                    target = node
                if target < 0:
                    top -= 1
                elif levels[target] > highest:
                    before[root], has_grown = _SOURCE, True
                    for step in range(1, top + 1):
                        entered, previous = stack[step, 0], stack[step - 1, 1]
                        before[entered] = _FREE if entered == previous else previous
                    break
    for node in band:
        is_entered, is_left = marks[node, _ENTERED] == turn, marks[node, _LEFT] == turn
        sides[node] = _NEAR if is_left else _BETWEEN if is_entered else _FAR
