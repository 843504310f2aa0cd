"""The reference's run of the whole model, and a plain account of why it fails if it does."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from ..arrays import Values
from ..errors import CannotCheck
from ..experiment.reference import CannotEvaluate, Program, Reference
from ..graph.cut import CannotCut, Cut, cut
from ..graph.index import Graph
from ..inputs.choose import Rejected
from ..search.bisect import Outcome, bisect


class ReferenceModel:
    """`extra` tensors are returned beside the outputs."""

    def __init__(self, reference: Reference, graph: Graph, path: Path, extra: Sequence[str] = ()) -> None:
        self.reference, self.graph = reference, graph
        self.outputs = list(dict.fromkeys([*graph.outputs, *extra]))
        self._converted = reference.workers.spec.converted
        self._file = None if extra else Path(self._converted or path)
        self._program: Program | None = None

    def run(self, given: Values) -> Values:
        """Raises `Rejected` if other inputs might work."""
        feeds = self._typed(given)
        try:
            if self._program is None:
                model = self._file or self._cut(self.graph.upstream(self.outputs), self.outputs, feeds)
                self._program = self.reference.load(model)
            results = self.reference.run(self._program, feeds, self.outputs)
        except CannotCut as error:
            if not isinstance(error, CannotEvaluate) or error.failure is None:
                raise CannotCheck(f"{error}. Try --reference onnx.") from None
            if error.failure.stage == "run" and error.failure.kind != "unsupported":
                raise Rejected(str(error)) from None
            if self._file is None or self._converted:
                raise self.refusal(given, error) from None
            # Twice-named and dead nodes can stop the reference, and change no result.
            self._file = self._program = None
            return self.run(given)
        for name in (name for name in self.outputs if name not in results):
            raise CannotCheck(f"The reference cannot return {name!r} in its type. Try --reference onnx.")
        if self._file and self.reference.faithful:
            self.graph.file = self._file
        return results

    def refusal(self, given: Values, error: Exception) -> CannotCheck:
        """Names the first node at which the reference fails."""
        graph, nodes, feeds = self.graph, sorted(self.graph.upstream(self.outputs)), self._typed(given)

        def probe(last: int) -> Outcome:
            prefix = [node for node in nodes if node <= last]
            try:
                self.reference.evaluate(self._cut(prefix, graph.ends(prefix, ()), feeds))
            except CannotCut as failed:
                return Outcome.DIFFERS if isinstance(failed, CannotEvaluate) and failed.failure else Outcome.UNKNOWN
            return Outcome.AGREES

        message, where = str(error), ""
        if nodes and "IR version" not in message and "opset" not in message.lower():
            node = nodes[bisect(nodes, probe)]
            where = f" at node {graph.labels[node]!r} ({graph.nodes[node].op_type})"
        advice = (
            "Check the inputs' shapes and values."
            if isinstance(error, Rejected)
            else "For a custom op, add --custom-op-library. Otherwise try a newer onnxruntime or --reference onnx."
        )
        return CannotCheck(f"The reference cannot run the model{where}: {message}\n{advice}")

    def _typed(self, feeds: Values) -> Values:
        """With `--against`, each model gets its inputs in its own types."""
        return {name: self.graph.typed(name, value) for name, value in feeds.items() if name in self.graph.inputs}

    def _cut(self, nodes: Collection[int], outputs: Sequence[str], feeds: Values) -> Cut:
        return cut(self.graph, nodes, outputs, feeds.__getitem__)
