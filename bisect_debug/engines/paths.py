"""Paths in an engine's options. They become absolute, because workers run in folders of their own."""

import os
import shutil

from ..errors import CannotCheck


def existing(path: str) -> str:
    if not os.path.isfile(path := os.path.expanduser(path)):
        raise CannotCheck(f"There is no file {path}. Check the path.")
    return os.path.abspath(path)


def executable(command: str) -> str:
    command = os.path.expanduser(command)
    if os.path.islink(command) and not os.path.exists(command):
        raise CannotCheck(f"{command} is a link to {os.readlink(command)}, which is not there. Mend or delete it.")
    found = shutil.which(os.path.abspath(command) if os.path.isfile(command) else command)
    if not found:
        raise CannotCheck(f"{command} is not a program that can be run. Check the path and its permissions.")
    return os.path.abspath(found)  # not resolved: a virtual environment's python is a link
