"""Spares the quick tests most of Hydra's work, which is merging the same shipped files again.

Each choice of options is composed once. Hydra's own code then applies each test's `key=value`
overrides to a copy. Slow tests, and any with plugins or files of their own, compose in full.
"""

import copy

from hydra._internal.config_loader_impl import ConfigLoaderImpl

from rlfw.config.composition import Composer
from rlfw.config.files import CONF
from rlfw.config.overrides import parse

_compose_in_full = Composer._merged
_by_options = {}


def merged(composer, overrides):
    """Stands in for `Composer._merged`."""
    shipped_files_only = (composer.path, composer.name, composer.searched) == (CONF, "config", [])
    if not shipped_files_only or composer.registry.plugins:
        return _compose_in_full(composer, overrides)
    options = tuple(line for line in overrides if not line.startswith("++"))
    if options not in _by_options:
        _by_options[options] = _compose_in_full(composer, list(options))
    config = copy.deepcopy(_by_options[options])
    values = parse([line for line in overrides if line not in options])
    ConfigLoaderImpl._apply_overrides_to_config(values, config)
    return config
