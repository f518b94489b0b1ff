"""Network namespaces that stand for hosts, on a switch that delays frames and can cut a host off.

The switch is a thread that passes frames between TAP devices, since not every kernel has netem.
"""

import collections
import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import threading
import time
from pathlib import Path

from solvers.runs import MPIEXEC

_TUNSETIFF, _TAP_WITH_PLAIN_FRAMES = 0x400454CA, 0x1002
# In place of ssh: `enter -x ADDRESS COMMAND...`. A host has a name and System V memory of its own too.
_ENTER = """#!/bin/sh
shift
number=${{1##*.}}
shift
exec ip netns exec {prefix}$number unshare --uts --ipc sh -c "hostname host$number; exec $*"
"""


def _ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


class Hosts(contextlib.ExitStack):
    """They are numbered from 1, and reach nothing but each other."""

    def __init__(self, count, delay):
        super().__init__()
        self.silent, self.bytes = set(), 0
        self._prefix, self._delay, self._is_open = f"dt{os.getpid()}-", delay, True
        self._enter = Path("enter").resolve()
        self._enter.write_text(_ENTER.format(prefix=self._prefix))
        self._enter.chmod(0o755)
        with contextlib.ExitStack() as undo:
            self._ports = {self._add(number, undo): number for number in range(1, count + 1)}
            self.push(undo.pop_all())
        switch = threading.Thread(target=self._switch)
        switch.start()
        self.callback(switch.join)
        self.callback(setattr, self, "_is_open", False)

    def _add(self, number, undo):
        name = f"{self._prefix}{number}"
        _ip(f"netns add {name}")
        undo.callback(_ip, f"netns delete {name}")
        undo.callback(self.kill, number)
        port = os.open("/dev/net/tun", os.O_RDWR)
        undo.callback(os.close, port)
        fcntl.ioctl(port, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITH_PLAIN_FRAMES))
        _ip(f"link set {name} netns {name} name eth0 mtu 9000")
        _ip(f"-n {name} address add 10.0.0.{number}/24 dev eth0")
        _ip(f"-n {name} link set eth0 up")
        _ip(f"-n {name} link set lo up")
        return port

    def _switch(self):
        frames = collections.deque()
        while self._is_open:
            pause = max(frames[0][0] - time.monotonic(), 0) if frames else 0.1
            for port in select.select(list(self._ports), [], [], pause)[0]:
                frames.append((time.monotonic() + self._delay, port, os.read(port, 1 << 16)))
            while frames and frames[0][0] <= time.monotonic():
                _, source, frame = frames.popleft()
                for port, number in self._ports.items():
                    if port != source and self.silent.isdisjoint([number, self._ports[source]]):
                        self.bytes += os.write(port, frame)

    def launcher(self, *ranks):
        """An mpiexec on host 1 that starts so many ranks on each host, with TCP between all of them."""
        hosts = ",".join(f"10.0.0.{number}:{count}" for number, count in enumerate(ranks, 1))
        options = (
            f"-launcher ssh -launcher-exec {self._enter} -localhost 10.0.0.1 -hosts {hosts} -n {sum(ranks)}"
        )
        return [self._enter, "-x", "1", MPIEXEC, *options.split(), "-genv", "UCX_TLS", "tcp,self"]

    def processes(self, number):
        return [int(word) for word in _ip(f"netns pids {self._prefix}{number}").split()]

    def kill(self, number):
        """Stop them all first, so that none can report the death of another."""
        processes = self.processes(number)
        for action in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, action)
