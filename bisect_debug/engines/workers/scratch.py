"""Private folders on the scratch disk."""

import shutil
import weakref
from pathlib import Path


class Scratch:
    """A folder that lasts as long as something refers to it. Two conversions in one folder corrupt each other."""

    def __init__(self, path: Path) -> None:
        self.path = path
        weakref.finalize(self, shutil.rmtree, path, True)

    def size(self) -> int:
        return sum(file.lstat().st_size for file in self.path.iterdir())
