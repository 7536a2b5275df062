"""Sets up Hydra's launchers and sweepers.

They get a config of their own, in which a job is only its id. Its settings come from the manifest,
so an edit to a YAML file cannot change a job that is waiting.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.types import HydraContext
from omegaconf import OmegaConf, open_dict

from rlfw.config.overrides import quoted

_QUIET = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]


def plugin_arguments(
    sweep: Path, task: Callable[[Any], Any], **plugins: Mapping[str, Any]
) -> dict[str, Any]:
    """What `Plugins` takes to make a plugin. `plugins` are `launcher` or `sweeper`, as settings."""
    # Hydra would read ${ in a path as an interpolation.
    folder = quoted(str(sweep).replace("${", "\\${"))
    overrides = [*_QUIET, f"hydra.sweep.dir={folder}", "hydra.sweep.subdir=."]
    with hydra.initialize(None, job_name="rlfw", version_base="1.3"):
        config = hydra.compose(None, overrides, return_hydra_config=True)
        loader = GlobalHydra.instance().config_loader()
    with open_dict(config):
        for name, settings in plugins.items():
            config.hydra[name] = OmegaConf.create(dict(settings))
    return {
        "hydra_context": HydraContext(loader, Callbacks(config)),
        "task_function": task,
        "config": config,
    }
