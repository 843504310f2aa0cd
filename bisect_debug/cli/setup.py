"""`bisect-debug setup`: the only command that downloads."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ..engines.registry import SETUPS
from ..errors import CannotCheck
from .arguments import Parser


def main(words: Sequence[str]) -> int:
    parser = Parser(prog="bisect-debug setup", description="Install an emulated target into your cache folder.")
    parser.add_argument("what", choices=SETUPS, help="; ".join(f"{name}: {text}" for name, (_, text) in SETUPS.items()))
    install, text = SETUPS[parser.parse_args(words).what]
    try:
        folder = install(lambda step: print(f"{step}...", file=sys.stderr, flush=True))
    except OSError as error:
        raise CannotCheck(f"{error}. Set XDG_CACHE_HOME to a folder with room.") from None
    print(f"Installed in {folder}: {text}")
    return 0
