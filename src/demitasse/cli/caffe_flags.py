"""What `train`, `test` and `time` have in common: the flags for the net's state, precision and log."""

import argparse
import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from demitasse.cli.flags import Parser, chosen_names, comma_list
from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.formats.files import accessing
from demitasse.log import GLOG_LEVELS, copied_to, log


def _level(text: str) -> int:
    if abs(int(text)) >= 2**31:
        raise argparse.ArgumentTypeError(f"{text} is too large")
    return int(text)


def add(parser: Parser) -> None:
    parser.flag(
        "weights", "trained weights: one file, or several with commas", metavar="FILE", type=comma_list
    )
    parser.flag("level", "the level of the net's state", metavar="N", type=_level)
    parser.flag("stage", "the stages of the net's state, with commas", metavar="NAMES", type=comma_list)
    parser.precision_flag()
    folder = os.environ.get("GLOG_log_dir")  # noqa: SIM112
    parser.flag("log_dir", "a folder that gets a copy of the log", metavar="DIR", default=folder)
    parser.flag("minloglevel", "1 logs only warnings, 2 only errors", metavar="N", choices=GLOG_LEVELS)
    for name in ("logtostderr", "alsologtostderr"):  # scripts pass these, and the log always goes there
        parser.switch(name, argparse.SUPPRESS)


@contextlib.contextmanager
def logging_as_asked(flags: argparse.Namespace) -> Iterator[None]:
    if flags.minloglevel:
        log.setLevel(GLOG_LEVELS[flags.minloglevel])
    with contextlib.ExitStack() as stack:
        if flags.log_dir:
            name = f"caffe.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}"
            newest = Path(flags.log_dir, "caffe.INFO")
            with accessing(flags.log_dir, "write to"):
                newest.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(copied_to(newest.with_name(name)))
            with contextlib.suppress(OSError):  # not every file system has links
                newest.unlink(missing_ok=True)
                newest.symlink_to(name)
        yield


def announce(device: Device) -> Device:
    log.info("Use CPU." if device.name == "cpu" else f"Use GPU {device.name}: {device.description}")
    return device


def first_device(flags: argparse.Namespace) -> Device:
    """As in Caffe, a command that runs on one device takes the first of a list, and by default the CPU."""
    return announce(selection.named([*chosen_names(flags), "cpu"][0]))
