"""Commands whose flags are built from dataclasses of options.

A parameter of a command that is such a dataclass gives a flag for each of its fields, and the
command is called with an instance. No flag is dropped: one that is repeated is refused, and one
that has no effect gets a warning.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import typer
from typer.core import TyperCommand

from streammetrics.cli.terminal import say
from streammetrics.io.options import Flag, Variant

# Typer knows a field by its path from the command's parameter, as in table__columns__weight.
_SEPARATOR = "__"


class _FlagField(NamedTuple):
    """A field of an options class, as one command takes it."""

    path: str
    type: object
    default: object
    flag: Flag
    section: str

    def as_parameter(self) -> inspect.Parameter:
        flag, field_name = self.flag, self.path.rpartition(_SEPARATOR)[2]
        option = typer.Option(
            ... if self.default is MISSING else self.default,
            flag.name or "--" + field_name.replace("_", "-"),
            metavar=flag.metavar,
            help=flag.help,
            min=flag.min,
            max=flag.max,
            envvar=flag.envvar,
            rich_help_panel=self.section,
        )
        return _keyword(self.path, flag.type or self.type, option)


def add_command(app: typer.Typer, command: Callable[..., None]) -> None:
    """Add a function as a command. Its other parameters are the context, and typer's arguments."""
    hints = {x.name: x for x in inspect.signature(command).parameters.values()}
    parameters, needs = [_keyword("context", typer.Context)], {}
    for name, parameter in hints.items():
        if is_dataclass(_unwrap(parameter.annotation)[0]):
            for field in _find_fields(parameter.annotation, name, Variant()):
                parameters.append(field.as_parameter())
                needs[field.path] = field.flag.needs
        elif name != "context":
            parameters.append(_keyword(name, parameter.annotation, parameter.default))

    def call(**values: Any) -> None:
        given = _given_flags(values["context"])
        for path in sorted(given, key=given.__getitem__):
            if needs[path] and needs[path] not in given.values():
                say("Warning", f"{given[path]} has no effect without {needs[path]}.")
        command(**{name: _assemble(x.annotation, name, values) for name, x in hints.items()})

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {}
    app.command(command.__name__, cls=_StrictCommand, help=command.__doc__)(call)


def flags_given_for(context: typer.Context, *parameters: str) -> list[str]:
    """Return the flags on the command line that belong to these parameters of the command."""
    given = _given_flags(context)
    return [flag for path, flag in given.items() if path.partition(_SEPARATOR)[0] in parameters]


def help_sections(context: typer.Context) -> dict[str, list[tuple[str, str]]]:
    """Return each flag's spelling and help by section, for `--help` and the docs' reference."""
    sections: dict[str, list[tuple[str, str]]] = {}
    for parameter in context.command.get_params(context):
        spelling, text = parameter.get_help_record(context) or ("", "")
        title = getattr(parameter, "rich_help_panel", None) or "Help"
        if parameter.param_type_name == "argument":  # typer would add its Python type
            title, spelling = "Arguments", str(parameter.metavar)
        sections.setdefault(title, []).append((spelling, text))
    return sections


def _given_flags(context: typer.Context) -> dict[str, str]:
    """Return the flags on the command line, by the paths of their fields."""
    given = {}
    for option in context.command.params:
        source = context.get_parameter_source(path := option.name or "")
        if _SEPARATOR in path and source and source.name == "COMMANDLINE":
            given[path] = option.opts[0]
    return given


def _keyword(
    name: str, annotation: object, default: object = inspect.Parameter.empty
) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _unwrap(hint: object) -> tuple[Any, object]:
    """Return the type in a hint, and the `Flag` or `Variant` that annotates it."""
    return get_args(hint) if get_origin(hint) is Annotated else (hint, None)


def _find_fields(hint: object, path: str, variant: Variant) -> Iterator[_FlagField]:
    """Yield the flags of a class of options, and of the classes that it holds."""
    options, own_variant = _unwrap(hint)
    variant = own_variant if isinstance(own_variant, Variant) else variant
    for field in fields(options):
        field_path, (field_type, flag) = path + _SEPARATOR + field.name, _unwrap(field.type)
        if not isinstance(flag, Flag):
            yield from _find_fields(field.type, field_path, variant)
        elif field.name not in variant.without and field.name in (variant.only or [field.name]):
            if field.name in variant.help:
                flag = flag._replace(help=variant.help[field.name])
            yield _FlagField(field_path, field_type, field.default, flag, options.section)


def _assemble(hint: object, path: str, values: Mapping[str, object]) -> object:
    """Return the value at a path, or MISSING for a field that the command has no flag for."""
    options, _ = _unwrap(hint)
    if not (isinstance(options, type) and is_dataclass(options)):
        return values.get(path, MISSING)
    parts = {x.name: _assemble(x.type, path + _SEPARATOR + x.name, values) for x in fields(options)}
    return options(**{name: part for name, part in parts.items() if part is not MISSING})


class _StrictCommand(TyperCommand):
    """A command that refuses a repeated flag, and lists its flags by section.

    The classes of its parser belong to click or to typer's private copy, depending on the release.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, order = self.make_parser(ctx).parse_args(list(args))  # the parser uses up its list
        for option, times in Counter(order).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if times > 1 and not (option.multiple or is_switch):
                flag = "/".join([*option.opts, *option.secondary_opts])
                raise ValueError(f"{flag} is given {times} times, and takes one value. Keep one.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = help_sections(ctx).get("Arguments", [])
        return ["[OPTIONS]", *(spelling for spelling, _ in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, records in help_sections(ctx).items():
            with formatter.section(title):
                formatter.write_dl(records)
