"""Stable names for the values that users pickle."""

from typing import TypeVar

C = TypeVar("C", bound=type)


def public(cls: C) -> C:
    """Have pickles name a class as `streammetrics.Name`, so that its module is free to move."""
    cls.__module__ = "streammetrics"
    return cls
