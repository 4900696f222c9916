"""Collectives on arrays in host memory."""

import contextlib
import ctypes
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ringlab import _device
from ringlab._buffers import DATA_TYPES, Buffer, describe
from ringlab._front_end import encoded, front_end, quiet
from ringlab._interrupt import abandonable, abortable
from ringlab.bindings import Comm, DataType, NCCLError, RedOp, Result, UniqueId
from ringlab.bindings._loader import ringlab_library

#: A NumPy array, a torch tensor on the CPU, or anything with the buffer protocol. It must be contiguous.
Array = Any

_OPS = {"sum": RedOp.Sum, "prod": RedOp.Prod, "max": RedOp.Max, "min": RedOp.Min, "avg": RedOp.Avg}
_NO_COLOR = -1

#: Every communicator of this process that has not ended.
live: "set[Communicator]" = set()


class _Group(threading.local):
    #: The calls held back by this thread's `group` block, with the buffers that they use.
    calls: "list[tuple[Communicator, Callable[..., None], tuple[int, ...], tuple[Buffer, ...]]] | None" = None


_group = _Group()


def unique_id() -> bytes:
    """Makes the id of a new communicator. One rank calls this, and passes the bytes to the others."""
    made = UniqueId()
    ringlab_library().ncclGetUniqueId(made)
    return bytes(made)


class Communicator:
    """One rank of a group of processes or threads.

    Each call returns when its result is in place. A failed or interrupted call ends the communicator on all ranks; a
    refused argument (`ValueError` or `TypeError`) does not. Reductions are `sum`, `prod`, `max`, `min` and `avg`.
    """

    #: This rank's number.
    rank: int
    #: The number of ranks.
    size: int
    #: The GPU that this rank has made current, if any.
    device: int | None

    #: What findings call such an object.
    _noun = "communicator"

    def __init__(
        self,
        unique_id: bytes | UniqueId,
        rank: int,
        size: int,
        *,
        local_rank: int | None = None,
        name: str | None = None,
    ) -> None:
        """Joins, and returns once all ranks have. With `local_rank`, it first selects that GPU if there are any.

        Findings call the communicator by its `name`.
        """
        rank, size, comm_id = _int32("rank", rank), _int32("size", size), UniqueId.from_buffer(unique_id)
        library = ringlab_library()

        def select() -> int | None:
            return None if local_rank is None else _device.select(local_rank)

        def join() -> int:
            select()  # Each thread has its own current device.
            made = ctypes.c_void_p()
            self._name_next(name)
            library.ncclCommInitRank(made, size, comm_id, rank)
            return made.value or 0

        device = select()
        self._adopt(abandonable(join, library.ncclCommAbort), device)

    def _name_next(self, name: str | None) -> None:
        front_end().name_next(encoded(self._noun), name and encoded(name))

    def _adopt(self, handle: int, device: int | None) -> None:
        self._library = ringlab_library()
        rank, size = ctypes.c_int(), ctypes.c_int()
        with quiet():
            self._library.ncclCommUserRank(handle, rank)
            self._library.ncclCommCount(handle, size)
        self.rank, self.size, self.device = rank.value, size.value, device
        # Whichever thread pops the handle ends the communicator.
        self._handle = [Comm(handle)]
        live.add(self)

    def __repr__(self) -> str:
        return f"<ringlab.Communicator rank {self.rank} of {self.size}{', closed' * self.closed}>"

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    @property
    def handle(self) -> Comm:
        """The `ncclComm_t`, for `ringlab.bindings` where that has loaded ringlab's library."""
        try:
            return self._handle[0]
        except IndexError:
            raise NCCLError(Result.InvalidUsage, "the communicator was closed or aborted") from None

    @property
    def closed(self) -> bool:
        """Whether the communicator was closed or aborted."""
        return not self._handle

    def check(self) -> None:
        """Raises the communicator's error if it has one, as after the death of a peer. It never waits."""
        status, handle = ctypes.c_int(), self.handle
        self._library.ncclCommGetAsyncError(handle, status)
        if status.value not in (Result.Success, Result.InProgress):
            raise NCCLError(status.value, self._library.last_error(handle))

    def close(self) -> None:
        """Leaves and releases everything, without waiting for other ranks. It is safe to repeat."""
        self._end(self._library.ncclCommDestroy)

    def abort(self) -> None:
        """Like `close`, but it ends a call on another thread too, and the other ranks get an error."""
        self._end(self._library.ncclCommAbort)

    def _end(self, function: Callable[[int], None]) -> None:
        try:
            handle = self._handle.pop()
        except IndexError:
            return
        live.discard(self)
        function(handle)

    def split(self, color: int | None, key: int = 0, *, name: str | None = None) -> "Communicator | None":
        """Makes a communicator of the ranks with this colour, ordered by key, then rank. `None` joins none."""
        made = ctypes.c_void_p()
        if color is not None and color < 0:
            raise ValueError(f"the colour is {color}; it must be 0 or more, or None")
        color = _NO_COLOR if color is None else _int32("color", color)
        self._name_next(name)
        abortable(self.abort, self._library.ncclCommSplit, self.handle, color, _int32("key", key), made, None)
        if not made.value:
            front_end().name_next(None, None)
            return None
        child = object.__new__(Communicator)
        child._adopt(made.value, self.device)
        return child

    @contextlib.contextmanager
    def group(self) -> Iterator[None]:
        """Runs this thread's calls in the block together at its end, so that no order among them can deadlock.

        They may be on any communicators. If the block raises, none runs.
        """
        if _group.calls is not None:
            yield
            return
        calls = _group.calls = []
        try:
            yield
        finally:
            _group.calls = None

        def abort() -> None:
            for communicator, *_ in calls:
                communicator.abort()

        bound = [(function, (*arguments, communicator.handle, 0)) for communicator, function, arguments, _ in calls]
        self._library.ncclGroupStart()
        try:
            for function, arguments in bound:
                function(*arguments)
        finally:
            abortable(abort, self._library.ncclGroupEnd)

    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self.all_reduce(bytearray(1), op="max")

    def all_reduce(self, send: Array, recv: Array | None = None, *, op: str = "sum") -> None:
        """Gives every rank the reduction of all ranks' arrays; in place without `recv`."""
        source, target = _pair(send, recv)
        self._call("ncclAllReduce", (source, target), source.elements, source.datatype, _op(op, source))

    def reduce(self, send: Array, recv: Array | None = None, *, root: int = 0, op: str = "sum") -> None:
        """Gives the root the reduction of all ranks' arrays; in place without `recv`, which the others ignore."""
        source, target = _pair(send, recv) if self._is(root) else _alone(send, "send", writable=False)
        self._call("ncclReduce", (source, target), source.elements, source.datatype, _op(op, source), root)

    def broadcast(self, array: Array, *, root: int = 0) -> None:
        """Copies the root's array over everybody else's."""
        buffer = describe(array, "array", writable=not self._is(root))
        self._call("ncclBcast", (buffer,), buffer.elements, buffer.datatype, root)

    def all_gather(self, send: Array, recv: Array) -> None:
        """Fills `recv`, which is `size` times as long as `send`, with all ranks' arrays in rank order."""
        source, target = _pair(send, recv, recv_blocks=self.size)
        self._call("ncclAllGather", (source, target), source.elements, source.datatype)

    def reduce_scatter(self, send: Array, recv: Array, *, op: str = "sum") -> None:
        """Gives rank i block i of the reduction. `send` is `size` times as long as `recv`."""
        source, target = _pair(send, recv, send_blocks=self.size)
        self._call("ncclReduceScatter", (source, target), target.elements, source.datatype, _op(op, source))

    def all_to_all(self, send: Array, recv: Array) -> None:
        """Sends block j of rank i to block i of rank j. Both arrays hold `size` blocks."""
        source, target = _pair(send, recv)
        if source.items % self.size:
            raise ValueError(f"send holds {source.items} elements, which do not divide among {self.size} ranks")
        self._call("ncclAlltoAll", (source, target), source.elements // self.size, source.datatype)

    def gather(self, send: Array, recv: Array | None = None, *, root: int = 0) -> None:
        """Fills the root's `recv` with all ranks' arrays in rank order. The others ignore `recv`."""
        buffers = _pair(send, recv, recv_blocks=self.size) if self._is(root) else _alone(send, "send", writable=False)
        self._call("ncclGather", buffers, buffers[0].elements, buffers[0].datatype, root)

    def scatter(self, send: Array | None, recv: Array, *, root: int = 0) -> None:
        """Gives rank i block i of the root's `send`. The others ignore `send`."""
        buffers = _pair(send, recv, send_blocks=self.size) if self._is(root) else _alone(recv, "recv", writable=True)
        self._call("ncclScatter", buffers, buffers[1].elements, buffers[1].datatype, root)

    def send(self, array: Array, peer: int) -> None:
        """Sends to a peer, which calls `recv`. It may wait for the peer, so put an exchange in a `group`."""
        buffer = describe(array, "array", writable=False)
        self._call("ncclSend", (buffer,), buffer.elements, buffer.datatype, self._existing(peer))

    def recv(self, array: Array, peer: int) -> None:
        """Fills the array from a peer, which calls `send`."""
        buffer = describe(array, "array", writable=True)
        self._call("ncclRecv", (buffer,), buffer.elements, buffer.datatype, self._existing(peer))

    def _existing(self, rank: int) -> int:
        if not 0 <= operator.index(rank) < self.size:
            raise ValueError(f"rank {rank} does not exist among {self.size} ranks")
        return rank

    def _is(self, root: int) -> bool:
        return self._existing(root) == self.rank

    def _call(self, name: str, buffers: tuple[Buffer, ...], *numbers: int | DataType) -> None:
        function = getattr(self._library, name)
        arguments = (*[buffer.address for buffer in buffers], *map(operator.index, numbers))
        if _group.calls is None:
            abortable(self.abort, function, *arguments, self.handle, 0)
        else:
            _group.calls.append((self, function, arguments, buffers))


def _int32(name: str, value: int) -> int:
    # ctypes would drop the high bits silently.
    if not -(2**31) <= operator.index(value) < 2**31:
        raise ValueError(f"{name} is {value}, which does not fit 32 bits")
    return operator.index(value)


def _op(name: str, buffer: Buffer) -> int:
    if buffer.type_name not in DATA_TYPES:
        raise TypeError(f"{buffer.type_name} cannot be reduced; these can: {', '.join(DATA_TYPES)}")
    try:
        return _OPS[name.strip().lower()]
    except (KeyError, AttributeError):
        raise ValueError(f"{name!r} is not a reduction; these are: {', '.join(_OPS)}") from None


def _alone(array: Array, role: str, *, writable: bool) -> tuple[Buffer, Buffer]:
    """The buffers of a rank that has only one; the library does not touch the other."""
    buffer = describe(array, role, writable=writable)
    return buffer, buffer


def _pair(send: Array, recv: Array | None, *, send_blocks: int = 1, recv_blocks: int = 1) -> tuple[Buffer, Buffer]:
    source = describe(send, "send", writable=recv is None)
    target = source if recv is None else describe(recv, "recv", writable=True)
    if source.type_name != target.type_name:
        raise TypeError(f"send holds {source.type_name}, but recv holds {target.type_name}")
    if source.elements * recv_blocks != target.elements * send_blocks:
        rule = "both must hold the same number"
        if send_blocks != recv_blocks:
            rule = f"{'send' if send_blocks > 1 else 'recv'} must hold {send_blocks * recv_blocks} times as many"
        raise ValueError(f"send holds {source.items} elements and recv {target.items}; {rule}")
    return source, target
