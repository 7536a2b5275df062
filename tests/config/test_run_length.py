import subprocess
import sys

import pytest

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.core.errors import UsageError
from rlfw.sweeps.planning import plan_grid
from tests.labelled_tables import WRITERS, write_statlog

COMPOSER = Composer(default_registry())


@pytest.mark.parametrize(
    ("env", "steps"), [("classification", 120), ("statlog", 120), ("mushroom", 50_000)]
)
def test_an_env_made_from_a_table_runs_to_its_end_without_evaluation(tmp_path, env, steps):
    file = WRITERS[env](tmp_path)
    config = COMPOSER.compose([f"env={env}", f"env.path={file.name}"]).config
    assert (config.run.steps, config.eval.episodes) == (steps, 0)
    assert config.env.settings.path == str(file)


def test_a_sweep_skips_each_job_that_would_outlast_the_data(tmp_path):
    overrides = ["env=statlog", f"env.path={write_statlog(tmp_path)}"]
    fits, outlasts = plan_grid(
        COMPOSER, [*overrides, "run.steps=120,121"], COMPOSER.draft(overrides)
    )
    assert fits.config["run"]["steps"] == 120
    assert "run.steps=121 is beyond the env's data, which ends after 120 rows" in outlasts.skipped


def test_an_env_without_an_end_needs_a_number_of_steps():
    with pytest.raises(UsageError, match="env=wheel has no end"):
        COMPOSER.compose(["env=wheel", "run.steps=null"])


def test_the_settings_are_shown_without_a_file(cli):
    assert "steps: null" in cli("run", "env=statlog", "env.path=later", "--cfg", "job").out
    assert "run.steps=null" in cli("list", "env=classification").out


def test_listing_the_settings_does_not_import_arrow():
    code = "import sys, rlfw.cli.list; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
