"""The log, in the line format that scripts written for Caffe parse."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator

# GLOG_minloglevel is how Caffe's users silence it.
GLOG_LEVELS = {"0": logging.INFO, "1": logging.WARNING, "2": logging.ERROR, "3": logging.CRITICAL}


class GlogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        clock = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        microseconds = int(record.created % 1 * 1e6)
        origin = f"{record.process:5d} {record.filename}:{record.lineno}"
        return f"{record.levelname[0]}{clock}.{microseconds:06d} {origin}] {record.getMessage()}"


class _StandardError(logging.Handler):
    """Looks up sys.stderr on each line, since notebooks and progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        if sys.stderr is None:  # as under pythonw.exe
            return
        # Ctrl-C ends `| tee` too, and a terminal can hang up. Neither may cost the snapshot that follows.
        with contextlib.suppress(OSError):
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()


handler = _StandardError()
handler.setFormatter(GlogFormatter())
log = logging.getLogger("demitasse")
log.addHandler(handler)
log.setLevel(GLOG_LEVELS.get(os.environ.get("GLOG_minloglevel", "0"), logging.INFO))  # noqa: SIM112
log.propagate = False


@contextlib.contextmanager
def copied_to(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the log to a new file as well."""
    copy = logging.FileHandler(path, "w", encoding="utf-8", errors="backslashreplace")
    copy.setFormatter(GlogFormatter())
    log.addHandler(copy)
    try:
        yield
    finally:
        log.removeHandler(copy)
        copy.close()
