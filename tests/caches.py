"""Spares the quick tests the work that every command repeats: Hydra's, and a search for plugins.

Slow tests use none of this, and neither do commands that have plugins or files of their own.
"""

import copy
import functools
import importlib.metadata

from hydra._internal.config_loader_impl import ConfigLoaderImpl

from rlfw.config.composition import Composer
from rlfw.config.files import CONF
from rlfw.config.overrides import parse

_uncached_load, _uncached_merge = Composer._load, Composer._merged
_drafts, _merged_options = {}, {}
_entry_points = functools.cache(importlib.metadata.entry_points)


def switch_on(monkeypatch, *, installs_plugins):
    monkeypatch.setattr(Composer, "_load", _load)
    monkeypatch.setattr(Composer, "_merged", _merged)
    if not installs_plugins:
        monkeypatch.setattr(importlib.metadata, "entry_points", _entry_points)


def _is_plain(composer):
    files = composer.path, composer.name, composer.searched
    return files == (CONF, "config", []) and not composer.registry.plugins


def _load(composer, overrides, *groups):
    """Composes the same overrides only once, unless they may read the environment."""
    if not _is_plain(composer) or "${" in (key := repr([*groups, *overrides])):
        return _uncached_load(composer, overrides, *groups)
    if key not in _drafts:
        _drafts[key] = _uncached_load(composer, overrides, *groups)
    return copy.deepcopy(_drafts[key])


def _merged(composer, overrides):
    """Merges each choice of options once. Hydra's own code then sets the values in a copy."""
    if not _is_plain(composer):
        return _uncached_merge(composer, overrides)
    options = tuple(line for line in overrides if not line.startswith("++"))
    if options not in _merged_options:
        _merged_options[options] = _uncached_merge(composer, list(options))
    config = copy.deepcopy(_merged_options[options])
    values = parse([line for line in overrides if line not in options])
    ConfigLoaderImpl._apply_overrides_to_config(values, config)
    return config
