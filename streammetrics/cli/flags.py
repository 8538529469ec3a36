"""Commands whose flags are built from dataclasses of options.

A parameter of a command that is such a dataclass gives a flag for each of its fields, and the
command is called with an instance. No flag is dropped: one that is repeated is refused, and one
that has no effect gets a warning. Each command also takes its flags from the file of `--config`.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, get_args, get_origin

import typer
from typer.core import TyperCommand

from streammetrics.cli.terminal import say
from streammetrics.io.options import Flag, Variant

if TYPE_CHECKING:
    from streammetrics.cli.config import Key

Command = Callable[..., None]

# Typer knows a field by its path from the command's parameter, as in table__columns__weight.
_SEPARATOR = "__"
_CONFIG = Flag(
    "FILE",
    "Read flags from this TOML file, whose keys are their names. A flag on the command line wins.",
)


class _FlagField(NamedTuple):
    """A field of an options class, as one command takes it."""

    path: str
    type: object
    default: object
    flag: Flag
    section: str

    @property
    def spelling(self) -> str:
        return self.flag.name or "--" + self.path.rpartition(_SEPARATOR)[2].replace("_", "-")

    def as_parameter(self) -> inspect.Parameter:
        flag = self.flag
        option = typer.Option(
            ... if self.default is MISSING else self.default,
            self.spelling,
            metavar=flag.metavar,
            help=flag.help,
            min=flag.min,
            max=flag.max,
            envvar=flag.envvar,
            rich_help_panel=self.section,
        )
        return _keyword(self.path, flag.type or self.type, option)


def add_command(app: typer.Typer, command: Command, commands: Sequence[Command]) -> None:
    """Add a function as a command. Its other parameters are the context, and typer's arguments.

    One config file may serve all `commands`.
    """
    hints = {x.name: x for x in inspect.signature(command).parameters.values()}
    parameters, needs = [_keyword("context", typer.Context)], {}
    for found in _find_parameters(command):
        if isinstance(found, _FlagField):
            parameters.append(found.as_parameter())
            needs[found.path] = found.flag.needs
        else:
            parameters.append(_keyword(found.name, found.annotation, found.default))
    parameters.append(_FlagField("config", str | None, None, _CONFIG, "Config").as_parameter())

    def call(**values: Any) -> None:
        given, config = _given_flags(context := values["context"]), values["config"]
        keys: dict[str, str] = context.meta.get(__name__, {})
        for path in sorted(given, key=given.__getitem__):
            others = str(needs[path]).split(" or ")
            if needs[path] and not {*others} & {*given.values()}:
                flag = f"{keys[path]} in {config}" if path in keys else given[path]
                say("Warning", f"{flag} has no effect without {others[0]}.")
        try:
            command(**{name: _assemble(x.annotation, name, values) for name, x in hints.items()})
        except ValueError as error:
            if keys:  # The message may name a flag that the user did not type.
                error.add_note(f"This run takes {', '.join(keys.values())} from {config}.")
            raise

    class Parser(_StrictCommand):
        siblings, types = commands, {x.name: x.annotation for x in parameters}

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {}
    app.command(command.__name__, cls=Parser, help=command.__doc__)(call)


def _find_parameters(command: Command) -> Iterator[_FlagField | inspect.Parameter]:
    """Yield a command's flags, and the parameters that typer reads by itself."""
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(_unwrap(parameter.annotation)[0]):
            yield from _find_fields(parameter.annotation, name, Variant())
        elif name != "context":
            yield parameter


def _key_names(command: Command) -> list[str]:
    """Return the keys that a config file may have for a command, without building its parser."""
    spellings = (
        x.spelling if isinstance(x, _FlagField) else x.name for x in _find_parameters(command)
    )
    return [name.removeprefix("--") for spelling in spellings for name in spelling.split("/")]


def flags_given_for(context: typer.Context, *parameters: str) -> list[str]:
    """Return the flags that were given and that belong to these parameters of the command."""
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
    """Return the flags on the command line or in the config file, by the paths of their fields."""
    given = {}
    for option in context.command.params:
        source = context.get_parameter_source(path := option.name or "")
        is_key = path in context.meta.get(__name__, ())
        if _SEPARATOR in path and (is_key or (source and source.name == "COMMANDLINE")):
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
    """A command that refuses a repeated flag, reads --config, and lists its flags by section.

    The classes of its parser belong to typer's private copy of click, so they are not named here.
    """

    siblings: ClassVar[Sequence[Command]]
    types: ClassVar[Mapping[str | None, object]]  # of its parameters

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args(list(args))  # it uses up its list
        for option, times in Counter(order).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if times > 1 and not (option.multiple or is_switch):
                flag = "/".join([*option.opts, *option.secondary_opts])
                raise ValueError(f"{flag} is given {times} times, and takes one value. Keep one.")
        if values.get("config") is not None and not values.get("help"):
            self._read_config(ctx, values)
        return super().parse_args(ctx, args)

    def _read_config(self, ctx: Any, typed: Mapping[str, object]) -> None:
        """Make the file's values the defaults, and note which keys differ from the usual ones."""
        from streammetrics.cli.config import read_config

        keys = {
            name: key for x in self.params for name, key in _keys_of(x, self.types[x.name], ctx)
        }
        known = {command.__name__: _key_names(command) for command in self.siblings}
        overridden = [name for name, value in typed.items() if value is not None]
        settings = read_config(str(typed["config"]), str(self.name), keys, known, overridden)
        # An empty list takes back a key from the top of the file.
        settings = {path: x for path, x in settings.items() if x.value != []}
        ctx.default_map = {path: x.value for path, x in settings.items()}
        usual = {x.name: x.default for x in self.params}
        ctx.meta[__name__] = {
            path: key for path, (key, value) in settings.items() if value is not usual[path]
        }

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = help_sections(ctx).get("Arguments", [])
        return ["[OPTIONS]", *(spelling for spelling, _ in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, records in help_sections(ctx).items():
            with formatter.section(title):
                formatter.write_dl(records)


def _keys_of(parameter: Any, hint: object, ctx: Any) -> Iterator[tuple[str, "Key"]]:
    """Yield the keys that set one of the parser's parameters, whose type is `hint`."""
    from streammetrics.cli.config import Key

    is_repeatable = parameter.multiple or parameter.nargs == -1

    def convert(value: object) -> object:
        try:
            return parameter.process_value(ctx, [value] if is_repeatable else value)
        except typer.BadParameter as error:
            raise ValueError(error.message.removesuffix(".") + ".") from None

    sort = next((x for x in (bool, int, float) if hint in (x, x | None)), str)
    key = Key(parameter.name, parameter.metavar or "", sort, is_repeatable, convert)
    yield parameter.opts[0].removeprefix("--"), key
    for negation in parameter.secondary_opts:
        yield negation.removeprefix("--"), key._replace(is_negated=True)
