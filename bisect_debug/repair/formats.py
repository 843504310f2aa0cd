"""A format for each layer: the least error at the outputs for each size of file.

Rounding to a step adds noise of a twelfth of its square. That, times the power of the operand that it meets, is the
layer's own error in any format. One run for each layer measures how much of it reaches the outputs.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..engines.packing import Format
from ..experiment.weights import Layer, Weights
from ..tolerance import Tolerance

PROBE_BITS, PROBE_CALLS = 8, 3
MEASURED = 96  # layers, the largest; the others stay in floats
GROWTH = 1.015  # from one plan to the next

Plan = tuple[tuple[str, Format], ...]


def plans(weights: Weights, calls: Sequence[int]) -> list[Plan]:
    """From the smallest to one that is all floats."""
    calls = calls[:: -(-len(calls) // PROBE_CALLS)]
    known = [layer for layer in weights.layers if layer.source and layer.weights() is not None]
    layers = sorted(known, key=lambda layer: -np.prod(layer.shape))[: MEASURED * weights.is_one_file]
    powers: dict[str, Array] = {}
    for some in (some for call in calls for some in weights.inside(weights.exact, layers, call)):
        for layer, operand, _ in some:
            power = np.square(operand, dtype=np.float64).mean((0, *range(2, operand.ndim)))
            powers[layer.name] = powers.get(layer.name, 0) + power
    layers = [layer for layer in layers if layer.name in powers]
    makers = [weights.blended([replace(layer, weights=lambda item=layer: _rounded(item))]) for layer in layers]  # type: ignore[misc]
    runs = weights.against_floats(calls).tried(makers, Tolerance(), fill=0, doing="measuring each layer")
    choices = []
    for layer, run in zip(layers, runs, strict=True):
        sizes = weights.packing.formats(layer)
        spreads = {block: _spread(layer, block, powers[layer.name]) for _, block in sizes}
        gain = min(run.noise, 1e6) * (2**PROBE_BITS - 1) ** 2 / (spreads[0] or 1)
        choices.append(
            {key: (size, key[0] and gain * spreads[key[1]] / (2 ** key[0] - 1) ** 2) for key, size in sizes.items()}
        )
    floats = tuple((layer.name, (0, 0)) for layer in known if layer.name not in powers)
    return [(*zip((layer.name for layer in layers), keys, strict=True), *floats) for keys in _frontier(choices)]


def _rounded(layer: Layer) -> Array:
    rows = np.reshape(layer.weights(), (layer.shape[0], -1))  # type: ignore[arg-type]
    low, step = rows.min(1, keepdims=True), np.maximum(np.ptp(rows, 1, keepdims=True), 1e-30) / (2**PROBE_BITS - 1)
    return np.asarray(np.round((rows - low) / step) * step + low)


def _spread(layer: Layer, block: int, power: Array) -> float:
    """The squared span of each block of weights, times the power of the channels that it meets."""
    rows, channels, *_ = layer.shape
    count = channels // block if block else 1
    spans = np.square(np.ptp(np.reshape(layer.weights(), (rows, count, -1)), 2), dtype=np.float64)  # type: ignore[arg-type]
    return float((spans * power.reshape(count, -1).sum(1)).sum())


def _frontier(choices: Sequence[dict[Format, tuple[int, float]]]) -> list[list[Format]]:
    """Each format has a size and an error. Every step takes the change that saves most error for each byte."""
    keys = [min(item, key=item.__getitem__) for item in choices]
    size, noted, found = sum(item[key][0] for item, key in zip(choices, keys, strict=True)), 0.0, list[list[Format]]()

    def best_change(number: int) -> list[tuple[float, int, Format]]:
        (held, error), item = choices[number][keys[number]], choices[number]
        larger = [((other - error) / (more - held), number, key) for key, (more, other) in item.items() if more > held]
        return [min(larger)] if larger and min(larger)[0] < 0 else []

    heapq.heapify(changes := [change for number in range(len(keys)) for change in best_change(number)])
    while changes:
        if size > noted * GROWTH:
            noted, found = size, [*found, list(keys)]
        _, number, key = heapq.heappop(changes)
        size += choices[number][key][0] - choices[number][keys[number]][0]
        keys[number] = key
        for change in best_change(number):
            heapq.heappush(changes, change)
    return [*found, keys] if keys else []
