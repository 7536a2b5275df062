"""Applies `gin.files` and `gin.bindings` while parts are built, and refuses unused bindings."""

import contextlib
import re
import tokenize
from collections.abc import Iterator
from pathlib import Path

import gin
from gin import config_parser

from rlfw.config.files import read_text
from rlfw.config.schema import GinSettings
from rlfw.core.errors import MisfitError, UsageError


@contextlib.contextmanager
def bound(settings: GinSettings) -> Iterator[None]:
    """Applies gin's bindings inside this context only. Import what is configurable before it."""
    gin.clear_config()
    try:
        for file in settings.files:
            _parse(_read(Path(file).expanduser()), f"gin.files: {file}")
        for binding in settings.bindings:
            _parse(binding, f"gin.bindings: {binding}")
        yield
    except (TypeError, ValueError) as error:
        # gin adds these words to an error that passes through a configurable.
        cause, passed, _ = str(error).partition("In call to configurable")
        if passed and isinstance(error, UsageError):
            raise UsageError(cause.strip()) from error
        if passed and (settings.files or settings.bindings):
            raise UsageError(
                f"A value in gin.bindings or gin.files does not work: {cause.strip()}"
            ) from error
        raise
    finally:
        gin.clear_config()


def operative_config() -> str:
    """Returns every gin setting that was used. Call it inside `bound`, once the parts are built."""
    operative: str = gin.operative_config_str()
    if unused := _bound_names(gin.config_str()) - _bound_names(operative):
        raise MisfitError(
            f"gin.bindings or gin.files set {', '.join(sorted(unused))}, which has no effect: "
            "this run does not use it, or sets it from a Hydra key. Remove it."
        )
    return operative


def _read(file: Path) -> str:
    try:
        return read_text(file)
    except OSError as error:
        raise UsageError(f"gin.files: cannot read {file}: {error.strerror}.") from error


def _parse(text: str, origin: str) -> None:
    try:
        gin.parse_config(text)
    except (ValueError, SyntaxError, ImportError, OSError, tokenize.TokenError) as error:
        cause = str(error).splitlines()[0]
        if "malformed node" in cause:
            cause = "A value is not a Python literal. Put text in quotes."
        where = re.search(r"line (\d+)", str(error)) if "\n" in text else None
        raise UsageError(
            f"{origin}{f', {where[0]}' if where else ''}: {cause}\n"
            "docs/configuration.md lists the gin names."
        ) from error


class _Unevaluated(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> str:
        return scoped_configurable_name

    def macro(self, macro_name: str) -> str:
        return macro_name


def _bound_names(config: str) -> set[str]:
    return {
        f"{binding.scope}/{binding.selector}.{binding.arg_name}".strip("/.")
        for binding in config_parser.ConfigParser(config, _Unevaluated())
        if isinstance(binding, config_parser.BindingStatement)
    }
