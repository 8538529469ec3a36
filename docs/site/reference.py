"""The API reference and the command reference, generated from the code."""

import ast
import importlib
import inspect
import re
import textwrap
from collections import defaultdict
from pathlib import Path

import typer
from sphinx.ext.autodoc.mock import mock
from sphinx.util.inspect import signature, stringify_signature

import streammetrics
from streammetrics.cli.app import COMMANDS, build_app
from streammetrics.cli.flags import help_sections

# The section of a top-level name, by the package that defines it.
_SECTIONS = {
    "accumulators": "Accumulators",
    "io": "Files and stored states",
    "loading": "Files and stored states",
    "combining": "Files and stored states",
    "monitor": "Windows and alarms",
    "report": "Results",
    "stats": "Results",
}
_OTHER_SECTION = "Settings and others"


def write_api_pages(folder: Path, mocked: list[str]) -> None:
    """Write a page for each section of public names. autosummary adds one for each name."""
    package = Path(streammetrics.__file__).parent
    sections: dict[str, list[str]] = {x: [] for x in [*_SECTIONS.values(), _OTHER_SECTION]}
    for statement in ast.parse((package / "__init__.pyi").read_text("utf-8")).body:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            title = _SECTIONS.get(statement.module.partition(".")[0], _OTHER_SECTION)
            sections[title] += (alias.asname or alias.name for alias in statement.names)
    pages = {title: ("streammetrics", sorted(names), "") for title, names in sections.items()}
    for name in _find_public_modules(package):
        with mock(mocked):
            module = importlib.import_module(name)
        introduction = f".. automodule:: {name}\n\n.. rubric:: Contents"
        pages[name.removeprefix("streammetrics.")] = name, module.__all__, introduction

    entries = defaultdict(list)
    (folder / "api").mkdir()
    for title, (module_name, names, introduction) in pages.items():
        page = f"api/{re.sub('[ .]', '-', title.lower())}"
        listing = _directive("autosummary", "", ":toctree:\n:signatures: none", "\n".join(names))
        text = _heading(title, "="), f".. currentmodule:: {module_name}", introduction, listing
        (folder / f"{page}.rst").write_text("\n\n".join(text), "utf-8")
        entries["Core" if module_name == "streammetrics" else "Modules"].append(page)
    for caption, listed in entries.items():
        _append_toctree(folder / "api.md", f":caption: {caption}\n:maxdepth: 2", listed)


def _find_public_modules(package: Path) -> list[str]:
    """Return the modules below the package that have an `__all__`."""
    paths = (x for x in package.rglob("*.py") if re.search("(?m)^__all__ ", x.read_text("utf-8")))
    parts = (path.relative_to(package.parent).with_suffix("").parts for path in paths)
    names = {".".join(x).removesuffix(".__init__") for x in parts} - {package.name}
    return sorted(names, key=lambda name: (name.count("."), name))


def hide_tuple_fields(
    _app: object, _what: str, _name: str, member: object, *_: object
) -> bool | None:
    """Skip the fields of a named tuple, since the docstring of its class describes them."""
    return type(member).__name__ == "_tuplegetter" or None


def show_constructor(
    _app: object, what: str, _name: str, cls: type, _options: object, shown: str | None, *_: object
) -> tuple[str, None] | None:
    """Give a class its own signature, where Sphinx would show that of its mocked base class."""
    if what == "class" and shown == "(*args, **kwargs)":
        own = signature(cls.__init__, bound_method=True)
        return stringify_signature(own, show_annotation=False), None
    return None


def write_command_pages(folder: Path) -> None:
    """Write a page for each command, with what its `--help` says."""
    names = [command.__name__ for command in COMMANDS]
    program = typer.main.get_command(build_app(names))
    (folder / "commands").mkdir()
    for name in names:
        command = program.commands[name]
        context = typer.Context(command)
        usage = " ".join(["streammetrics", name, *command.collect_usage_pieces(context)])
        summary, *rest = _convert_docstring(command.help)
        text = [_heading(name, "="), f".. program:: streammetrics {name}", summary]
        text += [_directive("code-block", "text", "", usage), *rest]
        for title, records in help_sections(context).items():
            if title != "Help":
                text.append(_heading(title, "-"))
                text += (
                    _directive("option", flag.replace(" / ", ", "), "", _convert_text(help_text))
                    for flag, help_text in records
                )
        (folder / f"commands/{name}.rst").write_text("\n\n".join(text), "utf-8")

    summaries = [
        f"* - :doc:`commands/{name}`\n  - {_convert_docstring(program.commands[name].help)[0]}"
        for name in names
    ]
    overview = [_directive("list-table", "", "", "\n".join(summaries))]
    overview += _convert_docstring(program.help)[1:]
    with (folder / "commands.md").open("a", encoding="utf-8") as page:
        page.write("\n```{eval-rst}\n" + "\n\n".join(overview) + "\n```\n")
    _append_toctree(folder / "commands.md", ":hidden:", [f"commands/{name}" for name in names])


def _convert_docstring(docstring: str) -> list[str]:
    """Return a command's paragraphs in reStructuredText. Click's \\b marks one with fixed lines."""
    paragraphs = []
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        if paragraph.startswith("\b"):
            _, title, body = paragraph.split("\n", 2)
            language = "bash" if title == "Examples:" else "text"
            paragraphs.append(f".. rubric:: {title.removesuffix(':')}")
            paragraphs.append(_directive("code-block", language, "", textwrap.dedent(body)))
        else:
            paragraphs.append(_convert_text(paragraph))
    return paragraphs


def _convert_text(text: str) -> str:
    """Return plain help as one line of reStructuredText, with flags shown as code."""
    pieces = re.split(r"(`.+?`|(?<![\w-])--[a-z-]+)", " ".join(text.split()))
    pieces[::2] = (re.sub(r"([\\*|_`:])", r"\\\1", piece) for piece in pieces[::2])
    pieces[1::2] = (f"\\ ``{piece.strip('`')}``\\ " for piece in pieces[1::2])
    return "".join(pieces).removesuffix("\\ ")


def _heading(title: str, line: str) -> str:
    return f"{title}\n{line * len(title)}"


def _directive(name: str, argument: str, options: str, body: str) -> str:
    content = "\n".join([*options.splitlines(), "", body])
    return f".. {name}:: {argument}\n{textwrap.indent(content, '   ')}\n"


def _append_toctree(page: Path, options: str, entries: list[str]) -> None:
    with page.open("a", encoding="utf-8") as file:
        file.write("\n".join(["", "```{toctree}", options, ":titlesonly:", "", *entries, "```\n"]))
