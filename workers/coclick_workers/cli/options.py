"""Shared options. Settings are read from flags, environment variables and a TOML file."""

import dataclasses
import functools
import logging
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from coclick.errors import CoclickError
from coclick_workers.config.settings import SettingGroup, Settings
from coclick_workers.runtime.logs import configure_logging

CommandFunction = Callable[..., None]
SettingField = dataclasses.Field[Any]
_SETTING_FIELDS = dataclasses.fields(Settings)

json_flag = click.option("--json", "as_json", is_flag=True, help="Print the output as JSON.")


class _CommaSeparatedString(click.types.StringParamType):
    """A repeatable string option whose environment variable is a comma-separated list."""

    envvar_list_splitter = ","


def _load_config_file(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if not path:
        return
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CoclickError(f"cannot read {path} as TOML: {error}") from None
    context.default_map = _to_option_values(config, _SETTING_FIELDS, str(path))


def _to_option_values(
    values: Mapping[str, object], fields: Sequence[SettingField], source: str
) -> dict[str, Any]:
    """Convert `values` to the strings that click expects. `source` is named in errors."""
    defaults = {setting.name: setting.default for setting in fields}
    option_values: dict[str, Any] = {}
    for key, value in values.items():
        if (name := key.replace("-", "_")) not in defaults:
            raise CoclickError(f"{source} has an unknown setting, {key}: see `coclick run --help`")
        if isinstance(value, Mapping):
            value = [f"{item_key}={item_value}" for item_key, item_value in value.items()]
        if defaults[name] == ():
            option_values[name] = list(
                map(str, value if isinstance(value, list | tuple) else [value])
            )
        elif isinstance(value, list | tuple):
            raise CoclickError(f"{source}: {key} takes one value, not several")
        else:
            option_values[name] = str(value)
    return option_values


def parse_settings(values: Mapping[str, object], *groups: SettingGroup) -> Settings:
    """Build `Settings` from Python `values`, validated like flags. None selects the default."""
    fields = [setting for setting in _SETTING_FIELDS if setting.metadata["group"] in groups]
    explicit_values = {name: value for name, value in values.items() if value is not None}
    option_values = _to_option_values(explicit_values, fields, "the call")
    command = click.Command("tag")
    for setting in fields:
        _build_option(setting)(command)
    context, options = click.Context(command), {option.name: option for option in command.params}
    try:
        return Settings(
            **{
                name: options[name].type_cast_value(context, value)
                for name, value in option_values.items()
            }
        )
    except click.BadParameter as error:
        raise CoclickError(error.format_message()) from None


def _build_option(setting: SettingField) -> Callable[[CommandFunction], CommandFunction]:
    flag, default = "--" + setting.name.replace("_", "-"), setting.default
    if isinstance(default, bool):
        flag += f"/--no-{flag[2:]}"
    return click.option(
        flag,
        type=_CommaSeparatedString() if default == () else setting.metadata["type"],
        default=default,
        multiple=default == (),
        envvar=f"COCLICK_{setting.name.upper()}",
        # Not `show_default`, which would print a secret loaded from the TOML file.
        help=setting.metadata["help"] + (f"  [default: {default}]" if default else ""),
    )


def with_settings(
    *groups: SettingGroup, log_level: int = logging.WARNING
) -> Callable[[CommandFunction], CommandFunction]:
    """Add the options of `groups` to a command, and pass `Settings` as its first argument."""
    implied_groups = ("secret", "logging") if "tagging" in groups else ("logging",)
    fields = [
        setting
        for setting in _SETTING_FIELDS
        if setting.metadata["group"] in (*groups, *implied_groups)
    ]

    def decorate(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def invoke_with_settings(**arguments: Any) -> None:
            settings = Settings(**{setting.name: arguments.pop(setting.name) for setting in fields})
            configure_logging(settings.log_format, log_level)
            command(settings, **arguments)

        wrapped: CommandFunction = invoke_with_settings
        for setting in reversed(fields):
            wrapped = _build_option(setting)(wrapped)
        return click.option(
            "--config",
            type=click.Path(path_type=Path),
            envvar="COCLICK_CONFIG",
            callback=_load_config_file,
            is_eager=True,
            expose_value=False,
            help="A TOML file of settings.",
        )(wrapped)

    return decorate


def get_explicit_settings() -> set[str]:
    """Return the names of the current command's parameters that are not from a default."""
    context = click.get_current_context()
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source is not ParameterSource.DEFAULT}
