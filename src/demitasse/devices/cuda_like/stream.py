"""The order of a card's work.

Each thread has a stream of its own, so that one model does not wait for another. A stream waits for another
one only where both use the same memory, which a `History` tells.
"""

import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from demitasse.devices.cuda_like.api import EVENT_DISABLE_TIMING, NOT_READY, STREAM_NON_BLOCKING, CallError
from demitasse.devices.kernel import Buffer
from demitasse.errors import CompileError, DeviceError

_histories_lock = threading.RLock()


class History:
    """Where the last work on some buffers stands in each stream.

    Buffers that meet in a recording share one from then on. So a net has one, and a replay looks at no more.
    """

    def __init__(self) -> None:
        self._merged_into: History | None = None
        self._members = 1
        self._ends: dict[Stream, int] = {}
        self.workspace: weakref.ref[Buffer] | None = None  # of the vendor's libraries

    @classmethod
    def merged(cls, histories: Iterable["History"]) -> "History":
        with _histories_lock:
            parts = {history._whole() for history in histories}
            whole = max(parts, key=lambda part: part._members, default=cls())  # which keeps the chains short
            for part in parts - {whole}:
                for stream, end in part._ends.items():
                    whole._ends[stream] = max(end, whole._ends.get(stream, 0))
                whole._members += part._members
                part._merged_into = whole
            return whole

    def _whole(self) -> "History":
        whole = self
        while whole._merged_into:
            whole = whole._merged_into
        return whole

    def ends(self) -> dict["Stream", int]:
        return self._whole()._ends.copy()

    def note(self, stream: "Stream") -> None:
        with _histories_lock:
            stream.given += 1
            self._whole()._ends[stream] = stream.given


class Stream:
    """Only one thread gives it work, but any may wait for it."""

    def __init__(self, driver: Any) -> None:
        self._driver, self.handle = driver, driver.create_stream(STREAM_NON_BLOCKING)
        self.given = self.done = 0  # its present end, and how far it is known to have come
        self._awaited: dict[int, int] = {}  # how far it already waits for other streams
        self._event = driver.create_event(EVENT_DISABLE_TIMING)

    def order(self, first: int, then: int) -> None:
        """Make what the second stream is given from now on wait for what the first has been given."""
        self._driver.record_event(self._event, first)
        self._driver.queue_after_event(then, self._event, 0)

    def give(self, history: History, enqueue: Callable[..., object], *arguments: Any) -> None:
        """Call `enqueue` with the arguments and this stream's handle, behind all work in the history."""
        for other, end in history.ends().items():
            if other is not self and end > max(other.done, self._awaited.get(other.handle, 0)):
                self.order(other.handle, self.handle)
                self._awaited[other.handle] = end
        history.note(self)  # in case `enqueue` is cut short
        enqueue(*arguments, self.handle)
        history.note(self)  # in case another thread has waited meanwhile

    def wait(self) -> None:
        end = self.given
        self._driver.await_stream(self.handle)
        self.done = end

    def is_busy(self) -> bool:
        if self.done == self.given:
            return False
        try:
            self._driver.query_stream(self.handle)
        except CallError as error:
            return error.status == NOT_READY
        return False


class Context(NamedTuple):
    """A thread's current card, in the driver's terms."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    ours: Any


class _Tenancy:
    """Ends with its thread."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream


class Queue:
    """A card's streams. Driver calls are made inside `with queue:`, which names the card in their errors."""

    def __init__(self, driver: Any, subject: str, context: Context) -> None:
        self.driver, self.context, self._subject = driver, context, subject
        # For single launches and for captures, which change state in libraries' handles and HIP's kernels.
        self.launching = threading.RLock()
        self._tenants: dict[Stream, weakref.ref[_Tenancy]] = {}
        self._tenants_lock = threading.RLock()
        self._thread = threading.local()

    def __enter__(self) -> None:
        self.context.set(self.context.ours)  # each time, because other devices and libraries change it

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_plain = isinstance(error, DeviceError) and not isinstance(error, CompileError)
        if error and is_plain and not str(error).startswith(self._subject):
            error.args = (f"{self._subject}: {error}",)

    @property
    def stream(self) -> Stream:
        """The calling thread's. It takes over that of a thread that has ended, if there is an idle one."""
        tenancy: _Tenancy | None = getattr(self._thread, "tenancy", None)
        if tenancy is None:
            with self, self._tenants_lock:
                vacant = [stream for stream, tenant in self._tenants.items() if tenant() is None]
                tenancy = _Tenancy(
                    next((one for one in vacant if not one.is_busy()), None) or Stream(self.driver)
                )
                self._tenants[tenancy.stream] = weakref.ref(tenancy)
                self._thread.tenancy = tenancy
        return tenancy.stream

    @property
    def handle(self) -> int:
        return int(self.stream.handle)

    def order(self, first: int, then: int) -> None:
        self.stream.order(first, then)

    @property
    def has_several_streams(self) -> bool:
        return len(self._tenants) > 1

    def others_are_busy(self) -> bool:
        own = getattr(self._thread, "tenancy", None)
        return any(stream.is_busy() for stream in self._tenants.copy() if not own or stream is not own.stream)
