"""`demitasse selftest`: check every op and layer on a device, and print what a bug report needs."""

import textwrap
import traceback
from collections.abc import Iterator

from demitasse.cli.flags import Parser, chosen_device
from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.devices.report import report
from demitasse.errors import Error, ModelError
from demitasse.selftest import suite


def _describe(device: Device) -> None:
    facts = {"Device": device.name, **device.properties()}
    for label, value in facts.items():
        print(f"{label + ':':30} {value}")
    print(flush=True)


def _failure(name: str, error: Exception) -> str:
    details = str(error) if isinstance(error, Error) else "".join(traceback.format_exception(error))
    return f"{name}: {details.strip()}"


def _outcomes(group: suite.Group, device: Device) -> Iterator[str | None]:
    """For each check, None or what went wrong. No failure keeps the rest from running."""
    try:
        for name, check in group(device):
            try:
                check()
            except Exception as error:
                yield _failure(name, error)
            else:
                yield None
    except Exception as error:
        yield _failure("preparing the checks", error)


def main(arguments: list[str]) -> int:
    parser = Parser(
        "selftest",
        "Check every kernel of every op, and every layer, against the float64 reference. "
        "The default device is the best one.",
        "demitasse selftest -device cpu -only pooling",
    )
    parser.device_flags()
    parser.flag("only", "run the groups of checks whose names contain this", metavar="TEXT", default="")
    flags = parser.parse(arguments)
    groups = {name: group for name, group in suite.groups().items() if flags.only.lower() in name.lower()}
    if not groups:
        raise ModelError(
            f"no group of checks has {flags.only!r} in its name. Try 'op:', 'layer:' or 'pooling'."
        )
    device = chosen_device(flags) or selection.best()
    _describe(device)
    passed = failed = 0
    for name, group in groups.items():
        print(f"{name:49} ", end="", flush=True)  # if a driver crashes, this tells where
        outcomes = list(_outcomes(group, device))
        failures = [outcome for outcome in outcomes if outcome]
        print(f"{len(failures)} of {len(outcomes)} FAILED" if failures else f"{len(outcomes)} ok")
        for failure in failures:
            print(textwrap.indent(failure, "    "))
        passed, failed = passed + len(outcomes) - len(failures), failed + len(failures)
    print("\n" + report(back_end for back_end in selection.BACK_ENDS if device.name.startswith(back_end)))
    if failed:
        print("\nSend all of this output. DEMITASSE_JIT_DUMP=DIR saves the kernels' sources.")
    print(f"\n{passed} passed, {failed} failed")
    return 1 if failed else 0
