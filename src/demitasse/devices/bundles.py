"""Several kernels in one source file, which saves starting the compiler for each of them.

Each kernel keeps its own text. Macros give its names a suffix, and its own macros end with it.
"""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from demitasse.devices.kernel import Kernel

_MOST_MEMBERS = 8  # more would gain little, and Ctrl-C waits for the compiler
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_MACRO = re.compile(r"#[ \t]*define[ \t]+(\w+)")
_BRACKET = re.compile(r"([{(\[\])}])")
_DECLARED = re.compile(r"\b([A-Za-z]\w*)\s*(?=[{(\[=;,]|__attribute__)")
_ENUMERATORS = re.compile(r"\benum\b[\w\s]*{([^}]*)")
_KEYWORDS = frozenset(["struct", "union", "enum", "void", "char", "int", "unsigned", "float", "inline"])
_REFERENCE = re.compile(rb"(bundle_[0-9a-f]{64}) (_\w+)")


class Member(NamedTuple):
    """A kernel's place in a bundle, which is what its entry in the cache holds."""

    bundle: Kernel  # with a name that stands for its source
    suffix: str

    def __bytes__(self) -> bytes:
        return f"{self.bundle.name} {self.suffix}".encode()

    @classmethod
    def parse(cls, entry: bytes) -> "Member | None":
        found = _REFERENCE.fullmatch(entry)
        return cls(Kernel(found[1].decode(), "", (), ()), found[2].decode()) if found else None


def grouped(kernels: Sequence[Kernel], compilers: int) -> list[tuple[Kernel, ...]]:
    """Into like shares for so many compilers that run at once. Libraries stay alone, and come first."""
    shared = [kernel for kernel in kernels if compilers and "ENTRY" in kernel.source]
    shared.sort(key=lambda kernel: -len(kernel.source))
    count = min(len(shared), compilers * math.ceil(len(shared) / _MOST_MEMBERS / max(compilers, 1)))
    alone = [(kernel,) for kernel in kernels if not compilers or "ENTRY" not in kernel.source]
    return alone + [tuple(shared[first::count]) for first in range(count)]


def _declared(text: str) -> set[str]:
    """The names at the top level. One that is missed can only make the compiler refuse the bundle."""
    text = _DIRECTIVE.sub("", _COMMENT.sub("", text))
    outside, depth = [], 0
    for piece in _BRACKET.split(text):
        if not depth:
            outside.append(piece)
        depth += (piece in ("{", "(", "[")) - (piece in ("}", ")", "]"))
    enumerators = "".join(f"{body}," for body in _ENUMERATORS.findall(text))
    return set(_DECLARED.findall(" ".join([*outside, enumerators]))) - _KEYWORDS


def joined(prelude: str, sources: dict[Kernel, str]) -> tuple[str, dict[Kernel, Member]]:
    """Each of the sources starts with the prelude."""
    lines, common, suffixes = [prelude], set(_MACRO.findall(prelude)), {}
    for number, (kernel, source) in enumerate(sources.items()):
        text, suffixes[kernel] = source.removeprefix(prelude), f"_member{number}"
        macros = set(_MACRO.findall(text)) - common
        names = (_declared(text) - macros - common) | {kernel.name, "entry"}
        lines += [f"#define {name} {name}{suffixes[kernel]}" for name in sorted(names)]
        lines += [text, *(f"#undef {name}" for name in sorted(names | macros))]
    whole = "\n".join([*lines, ""])
    bundle = Kernel(f"bundle_{hashlib.sha256(whole.encode()).hexdigest()}", "", (), ())
    return whole, {kernel: Member(bundle, suffix) for kernel, suffix in suffixes.items()}
