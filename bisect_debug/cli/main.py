"""The entry point. It imports next to nothing, so that signals are caught from the first moment."""

import gc
import os
import signal
import sys

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def run() -> None:
    stops = _Stops()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the engines' cores
    from ..engines.workers import process

    is_one_model = sys.argv[1:2] not in (["triage"], ["setup"])
    if is_one_model:
        gc.disable()  # until the imports are done
        process.start_blank()
    from . import command

    try:
        status = command.main(sys.argv[1:], stops)
    except BrokenPipeError:
        os._exit(2)
    # Taking the modules apart is a twentieth of a short run. Only a user's own metric can have anything left to do.
    if is_one_model and not any(word.startswith("--metric") for word in sys.argv):
        process.stop_blanks()
        os._exit(status)
    sys.exit(status)


class _Stops:
    """Inside the block, the first signal raises KeyboardInterrupt. One that came earlier is raised on entering it.

    Any other is ignored: it must not cut the cleaning up or the report short.
    """

    def __init__(self) -> None:
        self.received = self._armed = False
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._receive)
        sys.unraisablehook = self._raise_again

    def __enter__(self) -> None:
        self._armed = True
        if self.received:
            self._receive()

    def __exit__(self, kind: "type[BaseException] | None", *_: object) -> None:
        self._armed = False
        if self.received and kind is not None:  # an interrupted import can turn into any other error
            raise KeyboardInterrupt

    def _receive(self, *_: object) -> None:
        self.received = True
        if self._armed:
            self._armed = False
            raise KeyboardInterrupt

    def _raise_again(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python prints and drops an exception that is raised in a finaliser."""
        if lost.exc_type is not KeyboardInterrupt:
            sys.__unraisablehook__(lost)
            return
        import threading

        self._armed = True
        threading.Timer(0.01, signal.raise_signal, [signal.SIGTERM]).start()
