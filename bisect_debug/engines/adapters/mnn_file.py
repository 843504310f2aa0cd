"""The tensor names in a .mnn file.

`expr.load_as_dict` gives the same, but loads every weight: a quarter of the time of a whole comparison.
"""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

from ...errors import CannotCheck

TENSOR_NAME_SLOT = 4 + 2 * 7  # `tensorName` is field 7 of the FlatBuffers table `Net`


def tensor_names(program: Path) -> set[str]:
    try:
        with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

            def word(position: int, form: str = "<I") -> int:
                return int(struct.unpack_from(form, data, position)[0])

            net = word(0)
            field = net + word(net - word(net, "<i") + TENSOR_NAME_SLOT, "<H")
            vector = field + word(field)
            starts = [item + word(item) for item in range(vector + 4, vector + 4 + 4 * word(vector), 4)]
            return {data[start + 4 : start + 4 + word(start)].decode() for start in starts}
    except (struct.error, ValueError):
        raise CannotCheck(f"{program} is not an MNN model, or is truncated. Convert it again.") from None
