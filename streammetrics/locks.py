"""One lock per object, kept usable across `fork`."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from abc import ABC
from collections.abc import Callable, Iterable
from typing import ClassVar

_owners: dict[int, weakref.ref[Locked]] = {}
_innermost: list[Callable[[], Iterable[threading.RLock]]] = []
_forking = threading.local()


class Locked(ABC):  # noqa: B024
    """An object with a `lock`. A thread that holds one may only take locks of lower rank."""

    rank: ClassVar[int] = 0

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # A callback written in Python, as a weak dictionary has, would swallow a Ctrl-C.
        _owners[id(self)] = weakref.ref(self, functools.partial(_owners.pop, id(self)))

    def before_fork(self) -> None:  # noqa: B027
        """Called in the parent process, which holds all locks."""

    def after_fork(self) -> None:  # noqa: B027
        """Called in the child process, where no thread pool may be used yet."""


def hold_across_fork(find_locks: Callable[[], Iterable[threading.RLock]]) -> None:
    """Protect another library's locks, which a thread may take while it holds one of ours."""
    _innermost.append(find_locks)


def _living() -> list[Locked]:
    return [owner for ref in _owners.copy().values() if (owner := ref()) is not None]


def _hold_all() -> None:
    # Waiting for every update in flight means that the child never sees half of one.
    _forking.held = []
    owners = sorted(_living(), key=lambda owner: -owner.rank)
    _hold([owner.lock for owner in owners])
    try:
        for owner in owners:
            owner.before_fork()
    finally:
        for find_locks in _innermost:
            _hold(find_locks())


def _hold(locks: Iterable[threading.RLock]) -> None:
    for lock in locks:
        lock.acquire()
        _forking.held.append(lock)


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _renew_all() -> None:
    _release_all()
    for owner in _living():  # another thread may have made and locked one in the meantime
        owner.lock = threading.RLock()
    for owner in _living():
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_renew_all)
