"""Random models with random quirks for the simulated engine, and the truth about each."""

import random
from dataclasses import dataclass, field

import numpy as np
import onnx

import fixtures

from .plugins.simulated import evaluate, spoil

KIND = "float[4,6]"
BUGS = ["wrong", "fused", "vanishes", "flaky", "stray", "crash", "in_body", "late"]
HARMLESS = ["fused", "renamed", "as_output", "unfeedable"]


@dataclass
class Scenario:
    """Each node has the name of its tensor."""

    model: onnx.ModelProto
    feeds: dict
    script: list
    bugs: list

    def reaches_output(self, bug):
        """Alone, and by a margin that no tolerance argues with."""
        if bug["does"] == "crash":
            return True
        results = []
        for script in ([], [{**bug, "does": "wrong"} if bug["does"] == "stray" else bug]):
            model = onnx.ModelProto.FromString(self.model.SerializeToString())
            spoil(model.graph, script)
            results.append(evaluate(model, self.feeds, [value.name for value in self.model.graph.output]))
        return any(np.abs(a - b).max() > 0.1 * np.abs(a).max() for a, b in zip(*results, strict=True))


@dataclass
class _Writer:
    rng: random.Random
    count: int = 0
    singles: list = field(default_factory=list)  # tensor, and how deep it lies
    pairs: list = field(default_factory=list)  # the first is read by the second alone

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def nodes(self, known, length, depth):
        """The text, and the last tensor. Every node leads to it."""
        rng, lines, known = self.rng, [], list(known)
        for _ in range(length):
            last, name, draw = known[-1], self.name(), rng.random()
            if draw < 0.12 and depth < 2:
                lines.append(f"[{name}] {name} = {self.holder(known, depth + 1)}")
            elif draw < 0.4:
                inner, name = name, self.name()
                lines.append(f"[{inner}] {inner} = Atan ({last})  [{name}] {name} = Sub ({inner}, {rng.choice(known)})")
                self.pairs.append([inner, name])
            else:
                op = rng.choice([f"Sin ({last})", f"Neg ({last})", f"Add ({last}, {rng.choice(known)})"])
                lines.append(f"[{name}] {name} = {op}")
                self.singles.append((name, depth))
            known.append(name)
        return "\n".join(lines), known[-1]

    def holder(self, known, depth):
        if self.rng.random() < 0.5:
            branches = [self.nodes(known, self.rng.randint(1, 3), depth) for _ in range(2)]
            first, second = (f"{last}_graph () => ({KIND} {last}) {{ {text} }}" for text, last in branches)
            return f"If ({self.rng.choice(['yes', 'no'])}) <then_branch = {first}, else_branch = {second}>"
        i, go, more, carried = (self.name() for _ in range(4))
        text, last = self.nodes([*known, carried], self.rng.randint(1, 3), depth)
        return f"""Loop (trips, yes, {known[-1]}) <body = {last}_graph (int64 {i}, bool {go}, {KIND} {carried})
            => (bool {more}, {KIND} {last}) {{ {text}  {more} = Identity ({go}) }}>"""


def scenario(seed):
    rng = random.Random(seed)
    writer = _Writer(rng)
    text, last = writer.nodes(["x"], rng.randint(4, 16), 0)
    model = fixtures.parse(f"g ({KIND} x, bool yes, bool no, int64 trips) => ({KIND} y) {{ {text}  y = Neg ({last}) }}")
    x = np.random.default_rng(seed).standard_normal((4, 6), np.float32)
    feeds = {"x": x, "yes": np.array(True), "no": np.array(False), "trips": np.array(3)}
    rng.shuffle(writer.singles), rng.shuffle(writer.pairs)

    def quirk(does):
        if does in ("fused", "vanishes", "renamed"):
            return [{"does": does, "to": writer.pairs.pop()}] if writer.pairs else []
        fitting = [item for item in writer.singles if item[1] or does != "in_body"][:1]
        writer.singles = [item for item in writer.singles if item not in fitting]
        more = {"crash": {"stage": rng.choice(["convert", "run"])}, "late": {"does": "wrong", "above": 1}}
        return [{"does": does, "to": [name], **more.get(does, {})} for name, _ in fitting]

    kinds = rng.choices(BUGS, [4, 3, 3, 0.5, 2, 2, 2, 2], k=rng.randint(0, 3))
    bugs = [{**item, "factor": rng.choice([-2, 0, 1.5])} for does in kinds for item in quirk(does)]
    harmless = [item for does in rng.choices(HARMLESS, k=rng.randint(0, 4)) for item in quirk(does)]
    return Scenario(model, feeds, bugs + harmless, bugs)
