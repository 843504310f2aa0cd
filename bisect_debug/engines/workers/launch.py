"""The script that starts a worker. The interpreter need not have this package installed."""

import gc
import importlib.util
import os
import sys

if __name__ == "__main__":
    gc.disable()  # until the engine is imported
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    # By location: putting the folder above on the path would also bring in the other environment's packages.
    package = os.path.join(os.path.dirname(os.path.dirname(here)), "__init__.py")
    spec = importlib.util.spec_from_file_location("bisect_debug", package)
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("bisect_debug.engines.workers.serve").main(is_blank="blank" in sys.argv[1:])
