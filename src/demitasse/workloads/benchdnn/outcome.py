"""How a case ends."""

from typing import NamedTuple

PASSING = ("PASSED", "EXECUTED", "INITIALIZED")
FAILING = ("FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")


class Outcome(NamedTuple):
    status: str  # one of the above, SKIPPED, MISTRUSTED or LISTED
    remark: str = ""

    def __str__(self) -> str:
        return self.status + (self.remark and f" ({self.remark})")


class NotRun(Exception):
    """Ends one case, and lets the others go on."""

    def __init__(self, status: str, reason: str) -> None:
        self.outcome = Outcome(status, " ".join(reason.split()))


def invalid(reason: str) -> NotRun:
    """For a combination that means nothing. Comma lists are bound to make some, so it is no failure."""
    return NotRun("SKIPPED", f"Invalid case: {reason}")
