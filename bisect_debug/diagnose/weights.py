"""Loss or bug, where the converter stores weights in fewer bits and the model is right with floats.

A layer is right if it does what the reference does with the weights that it really holds. If all are, the loss is
ranked by giving those weights to one layer at a time, and is proven by leaving the costliest in floats.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..experiment import allowance
from ..experiment.case import Case
from ..experiment.kernels import on_reference
from ..experiment.observation import NO, UNKNOWN, VALUE, YES, Observation
from ..experiment.weights import Layer, Program, Tried, Weights
from ..graph.heads import WEIGHTED
from ..graph.index import Graph
from ..graph.walk import all_nodes
from ..records import Check, Contribution, Unchecked
from ..report.words import count, mebibytes
from ..search.shrink import Nodes
from ..tolerance import Tolerance, compare
from . import checks
from .diagnosis import Diagnosis
from .fault import Fault, check

RANKED, SHOWN = 64, 5  # each layer that is ranked costs a run; they are chosen by the error of their weights
RANKED_IF_SLOW = 4


@dataclass(frozen=True)
class Loss:
    weights: Weights
    lossy: Program
    case: Case
    seen: Observation  # of the lossy model, over all calls
    tolerance: Tolerance

    def explained(self) -> Diagnosis | None:
        """None if the difference does not come of the layers' weights."""
        if not self._lossy_layers:
            return None
        results = dict(self._tested(self._lossy_layers, self.lossy))
        garbled = [layer for layer in self._lossy_layers if self._is_garbled(layer)]
        verdicts = {layer.name: results.get(layer.name, _UNREAD).passes for layer in self._lossy_layers}
        # A layer whose weights seem to be neither the model's nor those that it computes with was misread here.
        wrong = [layer for layer in self._lossy_layers if verdicts[layer.name] is NO and layer not in garbled]
        wrong = [] if wrong and self._is_like_blend else wrong  # then float kernels round just as much
        # One that differs with float weights too was misread as well, since the model is right with those.
        controls = dict(self._tested([self._exact[layer.name] for layer in wrong], self.weights.exact))
        wrong = [layer for layer in wrong if layer.name in controls and controls[layer.name].passes is YES]
        again = dict(self._tested(wrong, self.lossy, clean=True))
        faults = [
            self._bug(layer, again[layer.name])
            for layer in wrong
            if layer.name in again and again[layer.name].passes is NO
        ]
        faults += [self._bug(layer, None) for layer in garbled if verdicts[layer.name] is YES]
        if faults:
            return Diagnosis(faults, unchecked=self._unchecked(self._lossy_layers, "their loss was not measured"))
        untested = [layer for layer in self._lossy_layers if verdicts[layer.name] is not YES]
        if untested and self._is_like_blend:  # the float kernels are right, and with these weights they give the same
            untested = []
        right = check("right_for_weights", YES, f"{len(self._lossy_layers):,}")
        if untested:
            right = check("right_for_weights", UNKNOWN, f"{len(untested):,} of {len(self._lossy_layers):,}")
        ranking = self._ranked()
        if (heals := self._sparing([layer for layer, _, _ in ranking])) is None:
            return None
        costs = tuple(self._contribution(*item) for item in ranking[:SHOWN] if item[2])
        made = check("right_unquantised", YES), right, heals
        nodes = next(filter(None, (self._nodes(layer) for layer, _, _ in ranking)), frozenset())
        fault = Fault(
            self.case,
            nodes,
            VALUE,
            made,
            rounding="precision",
            pattern=self._pattern(ranking[0][0]),
            contributions=costs,
        )
        return Diagnosis([fault], unchecked=self._unchecked(untested, "their weights or tensors cannot be read"))

    @cached_property
    def _exact(self) -> dict[str, Layer]:
        return {layer.name: layer for layer in self.weights.layers}

    @cached_property
    def _lossy_layers(self) -> list[Layer]:
        return [layer for layer in self.weights.layers_of(self.lossy) if layer.bits and layer.name in self._exact]

    @cached_property
    def _blend(self) -> Observation:
        """The float model with all the weights that the lossy one holds, on the call that is shown."""
        weights, layers = self.weights, self._lossy_layers
        if not weights.is_one_file or any(layer.weights() is None for layer in layers):
            return _UNREAD
        return next(weights.tried([weights.blended(layers)], self.tolerance, [self.seen.call])).seen

    @property
    def _weights_suffice(self) -> bool:
        return self._blend.passes is NO and self._blend.error > self.seen.error / 2

    @property
    def _is_like_blend(self) -> bool:
        blend, rule = self._blend.actual, allowance.for_any_node(0)
        return bool(blend) and all(
            compare(name, blend[name], got, rule).agrees for name, got in self.seen.actual.items()
        )

    def _pattern(self, costliest: Layer) -> str:
        bits = " or ".join(map(str, sorted({layer.bits for layer in self._lossy_layers})))
        held, exact = (layer.weights() for layer in (costliest, self._exact[costliest.name]))
        flat = 0
        if held is not None and exact is not None:
            spans = [np.ptp(values.reshape(len(held), -1), axis=1) for values in (held, exact)]
            flat = int(np.count_nonzero((spans[0] == 0) & (spans[1] > 0)))
        lost = f"; in {count(flat, 'channel')} of this node the weights are tiny, and have all become one value"
        return f"the rounding of weights to {bits} bits adds up" + lost * bool(flat)

    def _tested(
        self, layers: Sequence[Layer], program: Program, *, clean: bool = False
    ) -> Iterator[tuple[str, Observation]]:
        oracle, rule = self.weights.oracle, Tolerance(allowance.APPROXIMATION, floor=allowance.APPROXIMATION)
        oracle.progress("testing each layer with the weights that it holds")
        variant = tuple(oracle.target.traits.float32.items()) * oracle.half
        for read in self.weights.inside(program, layers, self.seen.call, variant, clean=clean):
            known = [(layer, held, x, y) for layer, x, y in read if (held := layer.weights()) is not None]
            results = on_reference(oracle.reference, [item[:3] for item in known]) if known else []
            for (layer, held, operand, actual), expected in zip(known, results, strict=True):
                if expected is not None:
                    difference = compare(layer.name, expected, actual, rule)
                    if difference.status == "value" and self.weights.packing.rounds_operands:
                        difference = compare(
                            layer.name, expected, actual, self._in_8_bits(layer, held, operand, expected)
                        )
                    values = [{layer.name: side} if clean else {} for side in (expected, actual)]
                    yield layer.name, Observation((difference,), expected=values[0], actual=values[1])

    def _in_8_bits(self, layer: Layer, held: Array, operand: Array, exact: Array) -> Tolerance:
        """What rounding its operand may add: the reference is given one that is rounded."""
        step = max(float(np.abs(operand).max(initial=0)), 1e-30) / 127
        (coarse,) = on_reference(self.weights.oracle.reference, [(layer, held, np.round(operand / step) * step)])
        return allowance.for_any_node(0 if coarse is None else compare("", exact, coarse, Tolerance()).relative_error)

    def _error_of_weights(self, layer: Layer) -> tuple[Array, Array] | None:
        held, exact = layer.weights(), self._exact[layer.name].weights()
        return None if held is None or exact is None or held.shape != exact.shape else (held - exact, exact)

    def _is_garbled(self, layer: Layer) -> bool:
        if layer.bits > 8 or (found := self._error_of_weights(layer)) is None:
            return False
        if not compare("", self._exact[layer.name].bias, layer.bias, Tolerance()).agrees:
            return True
        step = 2 * np.abs(found[1]).max() / (2**layer.bits - 2)
        return not np.abs(found[0]).max() <= max(step, self.weights.packing.least_span)

    def _ranked(self) -> list[tuple[Layer, float, Tried | None]]:
        """The costliest first, with the relative error of its weights and the run in which only they were rounded."""
        own = {}
        for layer in self._lossy_layers:
            if (found := self._error_of_weights(layer)) is not None:
                own[layer.name] = float(np.linalg.norm(found[0]) / (np.linalg.norm(found[1]) or 1))
        order = sorted(self._lossy_layers, key=lambda layer: -own.get(layer.name, -1))
        can_blend = self.weights.is_one_file
        chosen = [layer for layer in order if layer.name in own][
            : can_blend * (RANKED_IF_SLOW if self.weights.oracle.is_slow else RANKED)
        ]
        makers = [self.weights.blended([layer]) for layer in chosen]
        runs = self.weights.tried(makers, self.tolerance, [self.seen.call], fill=0, doing="ranking the layers")
        tried = {layer.name: replace(run, program=None) for layer, run in zip(chosen, runs, strict=True)}

        def cost(layer: Layer) -> tuple[float, float]:
            run = tried.get(layer.name)
            bounds = [item.share_taken for item in run.seen.measures] if run else []
            return (max(bounds, default=0.0), run.noise) if run else (-math.inf, 0.0)

        return [
            (layer, own.get(layer.name, 0.0), tried.get(layer.name)) for layer in sorted(order, key=cost, reverse=True)
        ]

    def _sparing(self, ranking: list[Layer]) -> Check | None:
        weights, given = self.weights, self.weights.packing.given
        if not weights.packing.can_spare:
            return check("errors_add_up", YES) if self._weights_suffice else None

        def spared(*counts: int) -> list[tuple[int, Tried]]:
            recipes = [replace(given, layers=tuple((layer.name, (0, 0)) for layer in ranking[:n])) for n in counts]
            runs = weights.tried([*map(weights.packed, recipes)], self.tolerance, doing="leaving layers in floats")
            return list(zip(counts, runs, strict=True))

        runs = spared(*sorted({math.ceil(len(ranking) / 4), len(ranking)}))
        while passing := [item for item in runs if item[1].seen.passes is YES]:
            healing, healed = min(passing, key=lambda item: item[0])
            gap = healing - (failing := max((n for n, _ in runs if n < healing), default=0))
            if gap <= max(healing // 4, 1) or weights.oracle.is_slow:  # near enough to the fewest
                break
            runs += spared(*sorted({failing + max(gap * third // 3, 1) for third in (1, 2)}))
        else:
            return check("errors_add_up", YES) if self._weights_suffice else check("sparing_heals", NO)
        size = mebibytes(healed.size) + f" in place of {mebibytes(self.lossy.size)}" * bool(self.lossy.size)
        which = f"the {healing} costliest of {len(ranking)} layers" if healing < len(ranking) else "all of them"
        return check("sparing_heals", YES, f"{which}, at {size}")

    def _contribution(self, layer: Layer, error: float, run: Tried | None) -> Contribution:
        assert run is not None
        graph, nodes = self.case.graph, sorted(self._nodes(layer))
        labels, op_types = [graph.labels[n] for n in nodes], [graph.nodes[n].op_type for n in nodes]
        measures = sorted(run.seen.measures, key=lambda item: (item.least is None, item.metric != "cosine"))
        return Contribution(
            tuple(labels or [layer.name]), tuple(op_types or [layer.op_type]), error, run.seen.error, *measures[:1]
        )

    def _bug(self, layer: Layer, seen: Observation | None) -> Fault:
        made = checks.control(self.weights.oracle), check("right_unquantised", YES)
        what = check("wrong_for_weights", YES) if seen is not None else check("weights_garbled", YES, str(layer.bits))
        return Fault(
            self.case, self._nodes(layer), VALUE if seen is None else seen.symptoms[0], (*made, what), None, seen
        )

    def _nodes(self, layer: Layer) -> Nodes:
        return nodes_of(self.case.graph, layer)

    def _unchecked(self, layers: Sequence[Layer], reason: str) -> list[Unchecked]:
        labels = [self.case.graph.labels[min(n)] if (n := self._nodes(layer)) else layer.name for layer in layers]
        return [Unchecked(tuple(dict.fromkeys(labels)), reason)] * bool(layers)


_UNREAD = Observation(unknown="it cannot be read")


def nodes_of(graph: Graph, layer: Layer) -> Nodes:
    """The node whose weights these are. The layer is named after its result, or after one that it has absorbed."""
    starts = [layer.name[:end] for end in range(len(layer.name), 0, -1)]
    if not layer.source:  # it lies in a body, so the node around that stands for it
        inner = {name: n for n, node in enumerate(graph.nodes) for item in all_nodes([node]) for name in item.output}
        return frozenset([inner[name] for name in starts if name in inner][:1])
    node = next((graph.producer[name] for name in starts if name in graph.producer), None)
    while node is not None and graph.nodes[node].op_type not in WEIGHTED:
        node = next((parent for parent in graph.parents[node] if graph.static.isdisjoint(graph.results[parent])), None)
    return frozenset(() if node is None else [node])
