"""The reference's run of the whole model, and a plain account of why it fails if it does."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from ..arrays import Values
from ..diagnose.rig import Rig, Scratch
from ..engines.base import CannotExchange
from ..engines.worker import EngineFailed
from ..errors import CannotCheck
from ..graph.cut import CannotCut, Cut, cut
from ..graph.index import Graph
from ..inputs.choose import Rejected
from ..records import Failure
from ..search.bisect import Outcome, bisect


class ReferenceModel:
    """`extra` tensors are returned beside the outputs."""

    def __init__(self, rig: Rig, graph: Graph, path: Path, extra: Sequence[str] = ()) -> None:
        self.rig, self.graph = rig, graph
        self.outputs = list(dict.fromkeys([*graph.outputs, *extra]))
        self.source = None if extra else Path(rig.reference.spec.program or path)
        self.program: Path | None = None
        self.scratch = Scratch(rig.workshop)

    def run(self, feeds: Values) -> Values:
        """Raises `Rejected` if other inputs might work."""
        rig, lane = self.rig, self.rig.reference.whole
        try:
            if self.program is None:
                model = self.source or self.scratch.save(
                    self._cut(self.graph.upstream(self.outputs), self.outputs, feeds)
                )
                self.program = lane.convert(model, self.scratch.path, rig.limits.reference)
            results = lane.run(self.program, feeds, self.outputs, rig.limits.reference)
        except (CannotExchange, CannotCut) as error:
            raise CannotCheck(f"{error}. Try --reference onnx.") from None
        except EngineFailed as error:
            if error.failure.stage == "run" and error.failure.kind != "unsupported":
                raise Rejected(str(error)) from None
            if self.source is None or rig.reference.spec.program:
                raise self.refusal(feeds, error.failure) from None
            # Twice-named and dead nodes can stop the reference, and change no result.
            self.source = self.program = None
            return self.run(feeds)
        for name in (name for name in self.outputs if name not in results):
            raise CannotCheck(f"The reference cannot return {name!r} in its type. Try --reference onnx.")
        if self.source and rig.recorder is rig.reference:
            self.graph.file = self.source
        rig.limits.reference_seconds = max(rig.limits.reference_seconds, lane.seconds)
        return results

    def refusal(self, feeds: Values, failure: Failure | Rejected) -> CannotCheck:
        """Names the first node at which the reference fails."""
        graph, nodes = self.graph, sorted(self.graph.upstream(self.outputs))

        def probe(last: int) -> Outcome:
            prefix = [node for node in nodes if node <= last]
            try:
                self.rig.evaluate(self.rig.reference.whole, self._cut(prefix, graph.ends(prefix, ()), feeds))
            except EngineFailed:
                return Outcome.DIFFERS
            except (CannotCut, CannotExchange):
                return Outcome.UNKNOWN
            return Outcome.AGREES

        message = failure.message or failure.signal if isinstance(failure, Failure) else str(failure)
        where = ""
        if nodes and "IR version" not in message and "opset" not in message.lower():
            node = nodes[bisect(nodes, probe)]
            where = f" at node {graph.labels[node]!r} ({graph.nodes[node].op_type})"
        advice = (
            "Check the inputs' shapes and values."
            if isinstance(failure, Rejected)
            else ("For a custom op, add --custom-op-library. Otherwise try a newer onnxruntime or --reference onnx.")
        )
        return CannotCheck(f"The reference cannot run the model{where}: {message}\n{advice}")

    def _cut(self, nodes: Collection[int], outputs: Sequence[str], feeds: Values) -> Cut:
        return cut(self.graph, nodes, outputs, feeds.__getitem__)
