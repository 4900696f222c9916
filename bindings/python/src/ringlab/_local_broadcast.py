"""Passes a few bytes from rank 0 to the other ranks of a job on one host, with no file and no port."""

import contextlib
import hashlib
import itertools
import math
import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator

from ringlab._launch import Launch, LaunchError

_TIMEOUT_DEFAULT_SECONDS = 600.0
_RETRY_SECONDS = 0.01
_MESSAGE_BYTES_MAX = 4096

# Every rank makes the same calls in the same order, so this number tells successive broadcasts apart.
_serial = itertools.count()


def timeout_seconds() -> float:
    """`RINGLAB_TIMEOUT`, which bounds every wait for a peer."""
    text = os.environ.get("RINGLAB_TIMEOUT", "").strip()
    try:
        seconds = float(text) if text else _TIMEOUT_DEFAULT_SECONDS
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise LaunchError(f"RINGLAB_TIMEOUT={text}: it must be a number of seconds above 0")
    return min(seconds, 1e9)


@contextlib.contextmanager
def local_broadcast(launch: Launch, make: Callable[[], bytes]) -> Iterator[bytes]:
    """Gives every rank what `make` returns on rank 0, which serves it until its block ends.

    The block must therefore include a step that waits for all ranks. That step also reports a missing rank.
    """
    job = hashlib.sha256(os.fsencode(f"{launch.job}/{launch.size}")).hexdigest()[:32]
    address = f"\0ringlab-{os.geteuid()}-{job}-{next(_serial)}"
    if launch.rank != 0:
        yield _fetch(address)
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        try:
            listener.bind(address)
        except OSError as error:
            raise LaunchError(f"another process on this host is also {launch}: {error.strerror}") from None
        listener.listen(launch.size)
        message = make()
        server = threading.Thread(target=_serve, args=(listener, message), name="ringlab-handout", daemon=True)
        server.start()
        try:
            yield message
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            server.join()


def _is_same_user(connection: socket.socket) -> bool:
    # An abstract address has no permissions, and the message may hold the job's secret.
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    return bool(user == os.geteuid())


def _serve(listener: socket.socket, message: bytes) -> None:
    listener.settimeout(None)
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            return
        with connection, contextlib.suppress(OSError):
            if _is_same_user(connection):
                connection.send(message)


def _fetch(address: str) -> bytes:
    seconds = timeout_seconds()
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection, contextlib.suppress(OSError):
            connection.settimeout(left)
            connection.connect(address)
            if _is_same_user(connection) and (message := connection.recv(_MESSAGE_BYTES_MAX)):
                return message
        time.sleep(_RETRY_SECONDS)
    raise LaunchError(
        f"rank 0 did not appear on this host within RINGLAB_TIMEOUT={seconds:g} s; "
        "if it is on another, set NCCL_COMM_ID=HOST:PORT on every rank"
    )
