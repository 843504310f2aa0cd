"""The Python API. Each function takes a path or a ModelProto, and the fields of `Options` as keywords."""

from __future__ import annotations

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from .options import Options
from .records import Report
from .run import frame
from .run.frame import Model

P = ParamSpec("P")
T = TypeVar("T")


def _keywords_of(
    make: Callable[P, Options],
) -> Callable[[Callable[[Model, Options], T]], Callable[Concatenate[Model, P], T]]:
    """Spares listing every option again, and type checkers still see them."""

    def decorate(function: Callable[[Model, Options], T]) -> Callable[Concatenate[Model, P], T]:
        def call(model: Model, /, *arguments: P.args, **keywords: P.kwargs) -> T:
            __tracebackhide__ = True  # pytest then shows the caller's line
            return function(model, make(*arguments, **keywords))

        call.__name__ = call.__qualname__ = function.__name__
        call.__doc__ = function.__doc__
        return call

    return decorate


@_keywords_of(Options)
def check(model: Model, options: Options) -> Report:
    """Compare the model's outputs, or the named `tensors`. A problem gives the verdict "error", not an exception."""
    return frame.run(model, options, search=False)


@_keywords_of(Options)
def debug(model: Model, options: Options) -> Report:
    """Compare the outputs and, if they differ, find and prove the nodes at fault."""
    return frame.run(model, options, search=True)


@_keywords_of(Options)
def assert_agrees(model: Model, options: Options) -> None:
    """For a test suite: fail, with the diagnosis as the message, unless the verdict is "match"."""
    __tracebackhide__ = True
    report = frame.run(model, options, search=not options.names)
    if report.verdict != "match":
        from .report import terminal, words

        raise AssertionError(
            f"{words.inert(words.headline(report))}\n\n{terminal.as_text(terminal.report_lines(report))}"
        )
