"""The 69 atomics, named `rocshmem_TYPE_atomic_OP`."""

import struct
from collections.abc import Callable

from ringlab.shmem._session import Code, session

_READ, _SET, _ADD, _AND, _OR, _XOR, _COMPARE_SWAP = range(7)

#: What each operation does to the word, and whether it gives the old value.
_OPS = {
    "fetch": (_READ, True),
    "set": (_SET, False),
    "swap": (_SET, True),
    "compare_swap": (_COMPARE_SWAP, True),
    **dict.fromkeys(("add", "inc"), (_ADD, False)),
    **dict.fromkeys(("fetch_add", "fetch_inc"), (_ADD, True)),
    **{name: (update, False) for name, update in (("and", _AND), ("or", _OR), ("xor", _XOR))},
    **{name: (update, True) for name, update in (("fetch_and", _AND), ("fetch_or", _OR), ("fetch_xor", _XOR))},
}
_OF_FLOATS = ("fetch", "set", "swap")
_OF_INTEGERS = (*_OF_FLOATS, "compare_swap", "add", "inc", "fetch_add", "fetch_inc")
#: Each type's letter in `struct`, and its operations.
_TYPES = {
    "int": ("i", _OF_INTEGERS),
    "long": ("q", _OF_INTEGERS),
    "longlong": ("q", ("set", "add", "inc")),
    "uint32": ("I", tuple(_OPS)),
    "uint64": ("Q", tuple(_OPS)),
    "size": ("Q", _OF_INTEGERS),
    "ptrdiff": ("q", _OF_INTEGERS),
    "float": ("f", _OF_FLOATS),
    "double": ("d", _OF_FLOATS),
}

Atomic = Callable[..., float | None]


def _atomic(name: str, letter: str, op: str) -> Atomic:
    (update, fetches), word = _OPS[op], struct.Struct(f"<{letter}")

    def bits(value: float) -> int:
        try:
            return int.from_bytes(word.pack(value), "little")
        except (struct.error, OverflowError) as error:
            raise TypeError(f"{name}: {value!r} does not fit the type ({error})") from None

    def run(dest: int, pe: int, value: float, cond: float = 0) -> float | None:
        old = session().call(name, Code.ATOMIC, dest, pe, update, bits(value), bits(cond), word.size == 8, fetches)
        return word.unpack_from(old.to_bytes(8, "little", signed=True))[0] if fetches else None

    def with_no_value(dest: int, pe: int) -> float | None:
        return run(dest, pe, 1)

    def with_value(dest: int, value: float, pe: int) -> float | None:
        return run(dest, pe, value)

    def with_condition(dest: int, cond: float, value: float, pe: int) -> float | None:
        return run(dest, pe, value, cond)

    forms: dict[str, Atomic] = dict.fromkeys(("fetch", "inc", "fetch_inc"), with_no_value)
    function = {**forms, "compare_swap": with_condition}.get(op, with_value)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"An atomic {op} on the word at `dest` on `pe`.{' Gives the old value.' * fetches}"
    return function


ATOMICS = {
    name: _atomic(name, letter, op)
    for type_name, (letter, ops) in _TYPES.items()
    for op in ops
    for name in [f"rocshmem_{type_name}_atomic_{op}"]
}
