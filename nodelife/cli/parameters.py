"""Click commands from annotated functions. Typer does the same, but loads pydantic, which slows every command."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import click


class Option:
    """For `Annotated`. Without names it is named after its parameter, and a switch also gets a `--no-` form."""

    def __init__(self, *names: str, min: int | None = None, max: int | None = None, **settings: Any) -> None:
        self.names, self.settings = names, settings
        self.range = None if min is None and max is None else click.IntRange(min, max)


class Argument(Option):
    pass


def command_of(function: Callable[..., None], name: str, epilog: str) -> click.Command:
    parameters = [_parameter_of(one) for one in inspect.signature(function).parameters.values()]
    return click.Command(name, callback=function, params=parameters, help=inspect.getdoc(function), epilog=epilog)


def _parameter_of(parameter: inspect.Parameter) -> click.Parameter:
    kind, given = get_args(parameter.annotation)
    (kind,) = set(get_args(kind)) - {NoneType} if isinstance(kind, UnionType) else [kind]
    is_list, is_required = get_origin(kind) is list, parameter.default is parameter.empty
    settings: dict[str, Any] = {"required": is_required, "type": given.range or (str if is_list else kind)}
    settings |= {} if is_required or is_list else {"default": parameter.default}
    if is_list:
        settings["callback"] = lambda _ctx, _parameter, values: list(values) or None
    elif kind is Path:
        settings["type"] = click.Path(path_type=Path)
    elif issubclass(kind, StrEnum):
        settings["type"] = click.Choice([member.value for member in kind], case_sensitive=False)
        settings["callback"] = lambda _ctx, _parameter, value: value and kind(value)
        settings |= {"default": parameter.default.value} if settings.get("default") else {}
    if isinstance(given, Argument):
        return click.Argument([parameter.name], nargs=-1 if is_list else 1, **settings | given.settings)
    flag = parameter.name.replace("_", "-")
    names = given.names or [f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}"]
    settings |= {"show_default": bool(settings.get("default")), "multiple": is_list}
    settings |= {"is_flag": True} if kind is bool else {}
    return click.Option([*names, parameter.name], **settings | given.settings)
