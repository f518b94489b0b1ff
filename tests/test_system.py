"""What differs by system stays in system.py and system.h, so that work on Linux cannot break the others."""

import ast
import re
from pathlib import Path

import demitasse
from demitasse import system

_PACKAGE = Path(demitasse.__file__).parent
_NOT_EVERYWHERE = re.compile(
    r"os\.(fork|register_at_fork|pread|pwrite|sysconf|gete?uid|sched_\w+|killpg|setsid|exec\w+|O_CLOEXEC|uname)"
    r"|signal\.(SIG(HUP|USR\d|KILL|ALRM|PIPE|QUIT|CHLD)|pthread_\w+|alarm|setitimer)"
    r"|mmap\.(MAP|PROT|MADV)_\w+|(ctypes\.)?c_u?long|import (fcntl|resource|pwd|termios)"
)


def test_python_names_nothing_that_a_system_lacks():
    found = [
        f"{path.name}:{node.lineno}: {ast.unparse(node)}"
        for package in (_PACKAGE, _PACKAGE.with_name("caffe"))
        for path in package.rglob("*.py")
        if path != Path(system.__file__)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Name | ast.Import)
        or (isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name))
        if _NOT_EVERYWHERE.fullmatch(ast.unparse(node))
    ]
    assert not found


def test_c_for_the_cpu_has_no_long():
    """It has 32 bits on Windows, so an offset would overflow only there, and only in a large net."""
    paths = [path for folder in ("kernels/cpu", "devices/cpu") for path in (_PACKAGE / folder).glob("*.*")]
    assert any(path.name == "pool.c" for path in paths)
    for path in paths:
        text = re.sub(r"/\*.*?\*/", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
        assert not re.search(r"\(long\)" if path.suffix == ".py" else r"\blong\b|\dU?L\b", text), path


def test_a_container_limits_the_memory(monkeypatch):
    physical = system.memory_bytes.__wrapped__()
    assert 2**28 < physical < 2**46
    for text, expected in (("max\n", physical), ("1000000\n", physical if system.WINDOWS else 1000000)):
        monkeypatch.setattr(system, "_text", lambda path, text=text: text * path.endswith("memory.max"))
        assert min(system.memory_bytes.__wrapped__(), physical) == expected
