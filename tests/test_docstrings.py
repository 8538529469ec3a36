"""All that is public has a numpydoc docstring that matches its signature, and an example."""

import doctest
import importlib
import inspect
import re
import subprocess
import sys
from typing import NoReturn

import pytest

import streammetrics
from streammetrics.docstrings import PLACEHOLDER, Glossary
from streammetrics.report.comparison import Comparison

MODULES = ["streammetrics", "streammetrics.functional", "streammetrics.plot"]
MODULES += ["streammetrics.monitor.prometheus"]
ENGINES = ["dask", "spark", "torch", "lightning", "transformers"]
# Users get these from a call and never construct them, so their arguments are not public.
ONLY_RETURNED = (streammetrics.Report, streammetrics.Explanation, Comparison)


def sections(text):
    """Split a numpydoc docstring at its underlined headings. numpydoc itself would need Sphinx."""
    summary, *rest = re.split(r"^(\w[\w ]*)\n-{3,}$", text, flags=re.MULTILINE)
    return {"": summary} | dict(zip(rest[::2], rest[1::2], strict=True))


def entries(section):
    """Map each name of a section such as Parameters to its description."""
    found = re.findall(r"^(\S.*)((?:\n+ +.*)*)", section, flags=re.MULTILINE)
    names = ((head.split(" :")[0].split(", "), text.strip()) for head, text in found)
    return {name.lstrip("\\*"): text for several, text in names for name in several}


def parameters_of(thing):
    if inspect.isclass(thing) and issubclass(thing, tuple):
        return list(thing._fields)
    if thing in ONLY_RETURNED or (inspect.isclass(thing) and issubclass(thing, Warning)):
        return []
    return [name for name in inspect.signature(thing).parameters if name != "self"]


def returns_something(function):
    return inspect.signature(function).return_annotation not in (None, NoReturn)


def faults(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    parts = sections(text)
    found = [f"has the placeholder {match[2]} left" for match in PLACEHOLDER.finditer(text)]
    if not parts[""].strip():
        found.append("has no summary")
    if isinstance(thing, property):
        return found
    wanted, given = parameters_of(thing), entries(parts.get("Parameters", ""))
    found += [f"documents {name}, which it does not take" for name in given if name not in wanted]
    if inspect.isclass(thing) and issubclass(thing, tuple):
        given |= entries(parts.get("Attributes", ""))
    found += [f"does not describe {name}" for name in wanted if not given.get(name)]
    if not inspect.isclass(thing) and returns_something(thing):
        results = entries(parts.get("Returns", parts.get("Yields", "")))
        if not results or not all(results.values()):
            found.append("does not describe what it returns")
    if ">>>" not in parts.get("Examples", ""):
        found.append("has no example")
    return found


def is_ours(thing):
    thing = thing.fget if isinstance(thing, property) else thing
    return callable(thing) and getattr(thing, "__module__", "").startswith("streammetrics")


def public_things(module):
    """Return the functions and classes of a module, and their methods and properties, by name."""
    own = [x for x, y in vars(module).items() if getattr(y, "__module__", "") == module.__name__]
    names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
    things = {name: x for name in names if is_ours(x := getattr(module, name))}
    if module is streammetrics:
        things["Comparison"] = Comparison  # what a pair's `report` returns
    for owner, cls in [item for item in things.items() if inspect.isclass(item[1])]:
        for name in dir(cls):
            if not name.startswith("_") and is_ours(member := getattr(cls, name, None)):
                things[f"{owner}.{name}"] = member
    return things


def check(module):
    things = public_things(importlib.import_module(module))
    assert things
    assert [f"{name} {fault}" for name, thing in things.items() for fault in faults(thing)] == []


@pytest.mark.parametrize("module", MODULES)
def test_all_that_is_public_is_documented(module):
    check(module)


@pytest.mark.full
@pytest.mark.parametrize("engine", ENGINES)
def test_the_engines_are_documented(engine, needs):
    needs(module={"spark": "pyspark", "lightning": "torchmetrics"}.get(engine, engine))
    check(f"streammetrics.engines.{engine}")


def test_inherited_methods_and_properties_are_checked():
    names = public_things(streammetrics).keys()
    assert {"Accumulator.f1", "Slices.save", "TimeWindow.n_late", "Comparison.to_json"} <= names


def test_the_examples_of_classes_that_pickles_rename_run():
    """doctest passes over a class whose `__module__` is not that of its file."""
    things = public_things(streammetrics)
    classes = {x: y for x, y in things.items() if getattr(y, "__module__", "") == "streammetrics"}
    assert {"Report", "Interval"} <= classes.keys()
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for name, cls in classes.items():
        for test in doctest.DocTestFinder().find(cls, name, module=False, globs={}):
            runner.run(test)
    assert runner.tries >= len(classes)
    assert not runner.failures


def complete(size: int) -> int:
    """Do it.

    Parameters
    ----------
    size : int
        The size.

    Returns
    -------
    int
        The result.

    Examples
    --------
    >>> 1
    1
    """


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", []),
        ("Do it.", "", ["has no summary"]),
        ("The size.", "", ["does not describe size"]),
        ("size :", "size, width :", ["documents width, which it does not take"]),
        ("The size.", "{sise}", ["has the placeholder sise left"]),
        ("The result.", "", ["does not describe what it returns"]),
        ("Returns", "Notes", ["does not describe what it returns"]),
        (">>>", "", ["has no example"]),
    ],
)
def test_the_check_finds_each_fault(monkeypatch, old, new, expected):
    monkeypatch.setattr(complete, "__doc__", complete.__doc__.replace(old, new))
    assert faults(complete) == expected


def test_a_glossary_fills_whole_lines_and_wraps_nothing():
    def method(self):
        pass

    method.__doc__ = "Keep {a} here.\n  {both}\n{'a'}\n"
    cls = type("Thing", (), {"method": method, "value": property(doc="Value.\n{a}\n")})
    first = Glossary(a="\na : int\n    One.\n")
    assert first.extended(both="{a}\n\nb")(cls) is cls
    assert cls.method is method
    assert method.__doc__ == "Keep {a} here.\n  a : int\n      One.\n\n  b\n{'a'}\n"
    assert cls.value.__doc__ == "Value.\na : int\n    One.\n"
    assert first(type("Other", (), {"__doc__": "{both}\n"})).__doc__ == "{both}\n"


@pytest.mark.slow
def test_the_package_imports_without_docstrings():
    code = "from streammetrics.state import Stored; assert Stored.save.__doc__ is None"
    subprocess.run([sys.executable, "-B", "-OO", "-c", code], check=True)
