"""Values to consecutive codes, for labels and group keys alike."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array, Label, objects
from streammetrics.errors import MixedTypes, RowError, renumbered, show
from streammetrics.inputs.labels import INT64, Coded, factorize
from streammetrics.kernels.keys import KeyIndex
from streammetrics.undo import Undo

_NO_CODES = np.zeros(0, np.int32)
_WIDTH: dict[type, int] = {bool: 1, int: 2, float: 3}  # equal numbers take the widest type seen
Mark = tuple[int, type | None, KeyIndex | None, dict[Label, int]]


class _Refusal(Exception):
    """Some value does not belong. Finding which is left to a slower pass."""


class Vocabulary:
    """Grows until it holds `limit` values; past that, `remedy` says what to do.

    Numbers that fit 64 bits live in an index that kernels probe; all else lives in a dict.
    """

    def __init__(self, limit: int, remedy: str | Advice) -> None:
        self.limit, self.remedy = limit, remedy
        self.value_type: type | None = None
        self.declared = 0  # the number of declared values, if it can take no others
        self.index: KeyIndex | None = None
        self._codes: dict[Label, int] = {}
        self._order: Array = np.zeros(0, np.intp)
        self._listing: list[Label] | None = None
        self._members: frozenset[Label] = frozenset()

    def declare(self, labels: Coded, remedy: str | Advice) -> None:
        """Hold exactly these values, in this order and type."""
        codes = self.encode(labels)
        if len(self) < len(codes):
            row = int((codes != np.arange(len(codes))).argmax())
            raise ValueError(f"{labels.name} lists {show(labels.tolist()[row])} more than once.")
        self.limit, self.remedy, self.declared = len(self), remedy, len(self)

    def as_declared(self) -> list[Label] | None:
        if self.declared and self._listing is None:
            self._listing = self.values(np.arange(self.declared))
        return self._listing

    def admit(self, label: Label) -> None:
        """Let a declared vocabulary also hold `label`, if it is of the same type."""
        if isinstance(label, str) == (self.value_type is str) and self.find([label])[0] < 0:
            self.limit += 1
            self._add([label])

    def __len__(self) -> int:
        return len(self._codes) if self.index is None else self.index.size

    def mark(self) -> Mark:
        return len(self), self.value_type, self.index, self._codes

    def restore(self, mark: Mark) -> None:
        """Forget everything since `mark`. This needs no memory, and may be repeated."""
        size, self.value_type, self.index, self._codes = mark
        if self.index is not None and self.index.size > size:
            self.index.truncate(size)
        while len(self._codes) > (size if self.index is None else 0):
            self._codes.popitem()
        if not self.declared:  # or a cache could pass for fresh once as many others are added
            self._members = frozenset()
            if len(self._order) != size:
                self._order = self._order[:0]

    def copy(self) -> Self:
        if self.declared:  # nothing changes a declared vocabulary
            return self
        twin: Self = copy.copy(self)
        twin.index = None if self.index is None else self.index.copy()
        twin._codes = self._codes.copy()
        return twin

    def contents(self, name: str) -> Coded:
        """All values, in order of code."""
        if self.value_type is None:
            return Coded(name, _NO_CODES, [])
        if self.index is None:
            return Coded(name, np.arange(len(self._codes)), self._typed([*self._codes]))
        if self.value_type is bool:
            return Coded(name, codes := np.arange(len(self)), self.values(codes))
        return Coded(name, self.index.keys[:, 0].copy(), None, None, self.value_type or int)

    def values(self, codes: Array) -> list[Label]:
        """The user's own values, all of the `value_type`."""
        if self.index is None:
            return self._typed(objects(self._codes)[codes].tolist())
        return self._typed(self.index.keys[codes, 0].tolist())

    def order(self) -> Array:
        """The codes as reports list them: as declared, or else sorted by value."""
        if len(self._order) != len(self):
            if self.declared:
                self._order = np.arange(len(self))
            elif self.index is not None:
                self._order = np.argsort(self.index.keys[:, 0], kind="stable")  # mostly in runs
            else:
                values: list[Any] = list(self._codes)
                self._order = np.array(sorted(range(len(values)), key=values.__getitem__))
        return self._order

    def find(self, labels: Sequence[Label]) -> Array:
        """The code of each label, or -1."""
        if self.index is None:
            return np.array([self._codes.get(label, -1) for label in labels], np.intp)
        fits = np.array([not isinstance(x, str) and int(x) in INT64 for x in labels], bool)
        codes = np.full(len(labels), -1, np.intp)
        codes[fits] = self.index.find(objects(labels)[fits].astype(np.int64))
        return codes

    def encode(self, coded: Coded) -> Array:
        """The code of each row, adding new values. If it raises, nothing was added."""
        if not len(coded.codes):
            return _NO_CODES
        if (codes := self._if_same(coded)) is not None:
            return codes
        mark = self.mark()
        try:
            return self._encode(coded)
        except (_Refusal, OverflowError):
            self.restore(mark)
        raise self._first_refusal(coded)

    def slots(self, coded: Coded) -> Array:
        """Each row's code plus one, and 0 where it has no value."""
        if coded.absent is None:
            return self.encode(coded) + 1
        slots, (known,) = np.zeros(len(coded.codes), np.int32), (~coded.absent).nonzero()
        with renumbered(known):
            slots[known] = self.encode(coded.take(known)) + 1
        return slots

    def holds(self, value: Label) -> bool:
        """For a vocabulary that seldom grows."""
        if len(self._members) != len(self):
            self._members = frozenset(self.values(np.arange(len(self))))
        return value in self._members

    def holds_all(self, numbers: Array) -> bool:
        return self.index is not None and self.index.find(numbers).min(initial=0) >= 0

    def lacks(self, coded: Coded) -> Array:
        """Return which rows have no value, or one that is not held."""
        if coded.values is not None:
            is_new = np.array([*(not self.holds(value) for value in coded.values), True])
            rows: Array = is_new.take(coded.codes, mode="clip")
        elif self.index is not None:
            rows = self.index.find(coded.codes) < 0
        else:
            distinct, codes = np.unique(coded.codes, return_inverse=True)
            rows = (self.find(distinct.tolist()) < 0)[codes]
        return rows if coded.absent is None else rows | coded.absent

    def surely_takes(self, values: list[Label], room: int) -> bool:
        """Whether these plain values will still be taken after `room` others."""
        if self.declared:
            return all(map(self.holds, values))
        if self.value_type is None or len(self) + room >= self.limit:
            return not values
        is_text = self.value_type is str
        return all((type(value) is str) == is_text for value in values)

    def validate(
        self, coded: Coded, ignored: Array | None = None, as_type: type | None = None
    ) -> None:
        """Raise as `encode` would, but for rows that are missing or ignored, and add nothing.

        While there are no values, `as_type` is the type that they will have.
        """
        masks = [mask for mask in (coded.absent, ignored) if mask is not None]
        rows = np.flatnonzero(~np.logical_or.reduce(masks)) if masks else range(len(coded.codes))
        with Undo() as undo, renumbered(rows):
            undo.add(self.restore, self.mark())
            self.value_type = self.value_type or as_type
            self.encode(coded if isinstance(rows, range) else coded.take(rows))
            undo.roll_back()

    def _if_same(self, coded: Coded) -> Array | None:
        """Return the codes of a column that lists just these values, as merged parts often do."""
        if self.value_type is str and coded.values is not None:
            is_same = len(coded.values) == len(self._codes) and coded.values == [*self._codes]
            return coded.codes.astype(np.int32) if is_same else None
        index, codes = self.index, coded.codes
        if index is None or coded.values is not None or coded.value_type is not self.value_type:
            return None
        if len(codes) != index.size or codes.dtype != index.store.dtype:
            return None
        is_same = codes.tobytes() == index.keys.tobytes()
        return np.arange(len(codes), dtype=np.int32) if is_same else None

    def _encode(self, coded: Coded) -> Array:
        if coded.values is None and not self._codes:
            return self._intern(coded.codes, {coded.value_type})
        if coded.values is None:
            distinct, codes = np.unique(coded.codes, return_inverse=True)
            return self._add(coded.at(distinct).tolist())[codes]
        used = np.zeros(len(coded.values), bool)
        used[coded.codes] = True
        lookup = np.zeros(len(used), np.int32)
        lookup[used] = self._add([coded.values[code] for code in used.nonzero()[0].tolist()])
        return lookup[coded.codes]

    def _intern(self, numbers: Array, types: set[type]) -> Array:
        self._join(types)
        self.index = self.index or KeyIndex()
        return self.index.intern(numbers, limit=self.limit)

    def _add(self, labels: list[Label]) -> Array:
        types = set(map(type, labels))
        if str not in types and not self._codes and all(int(x) in INT64 for x in labels):
            return self._intern(np.array([int(x) for x in labels], np.int64), types)
        self._join(types)
        if self.index is not None:  # a number has outgrown 64 bits
            if len(self) >= self.limit:
                raise _Refusal
            self._codes = {key: code for code, key in enumerate(self.index.keys[:, 0].tolist())}
            self.index = None
        known = self._codes
        new = [label for label in dict.fromkeys(labels) if label not in known]
        if len(known) + len(new) > self.limit:
            raise _Refusal
        known.update(zip(new, range(len(known), len(known) + len(new)), strict=True))
        return np.fromiter(map(known.__getitem__, labels), np.int32, len(labels))

    def _join(self, types: set[type]) -> None:
        seen = types | {self.value_type} if self.value_type else types
        if str in seen and len(seen) > 1:
            raise _Refusal
        if not self.declared:
            self.value_type = str if str in seen else max(seen, key=_WIDTH.__getitem__)

    def _typed(self, values: list[Any]) -> list[Label]:
        if self.value_type is float:  # an integer that no float holds stays one
            return [float(x) if abs(x) < 1e308 and float(x) == x else x for x in values]
        if self.value_type is bool:  # an admitted ignore_index may be any integer
            return [bool(x) if x in (0, 1) else x for x in values]
        return values if self.value_type is str or self.index else list(map(int, values))

    def _first_refusal(self, coded: Coded) -> RowError:
        rows = np.sort(np.unique(coded.codes, return_index=True)[1])
        labels = coded.at(coded.codes[rows]).tolist()
        is_text = (self.value_type or type(labels[0])) is str
        new: set[Label] = set()
        codes = self.find(labels)

        def alike(which: Array) -> Array:
            return np.isin(coded.codes, coded.codes[rows[which]])

        for row, label, code in zip(rows, labels, codes, strict=True):
            if isinstance(label, str) != is_text:
                this, others = ("the number", "text") if is_text else ("the text", "numbers")
                remedy = f"The other values are {others}; convert them all to one type."
                unlike = alike(np.array([isinstance(x, str) != is_text for x in labels]))
                return MixedTypes(coded.name, f"{this} {show(label)}", unlike, remedy)
            if code < 0:
                new.add(label)
                if len(self) + len(new) > self.limit:
                    late = alike((codes < 0) & (rows >= row))
                    return RowError(coded.name, f"the new value {show(label)}", late, self.remedy)
        raise AssertionError("refused values that all belong")


def listed(name: str, labels: Sequence[Label]) -> Coded:
    """Checked labels as a column."""
    if not labels:
        return Coded(name, _NO_CODES, [])
    if isinstance(labels, range):
        return Coded(name, np.arange(labels.start, labels.stop, labels.step))
    return factorize(name, labels)
