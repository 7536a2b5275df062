"""The daily models that a release stored do today what they did then."""

import dataclasses
import json

import pytest

from rlfw.daily.config import DailyConfig
from rlfw.daily.store import Store
from tests.daily.test_forgetting import holds
from tests.release import behaviour
from tests.release.frozen import nearly
from tests.release.recipes import MODELS
from tests.runs import COMPOSER

pytestmark = pytest.mark.parametrize("name", MODELS)


@pytest.fixture
def model(stored, name):
    stored("logs")
    return stored(f"models/{name}")


@pytest.fixture
def then(recorded, name):
    return recorded["models"][name]


def test_every_version_gives_the_recorded_decisions(model, then):
    decisions = [behaviour.decisions(model, version) for version in range(3)]
    assert decisions == nearly(then["decisions"])


@pytest.mark.slow_except(name=["with_times"])
def test_its_export_gives_the_recorded_probabilities(model, then):
    assert behaviour.exported(model) == nearly(then["exported"])


def test_its_migrated_config_has_every_setting_of_today(model):
    config = Store(model).read().config
    resolved = DailyConfig.from_dict(config, COMPOSER.registry).to_dict()
    assert config == json.loads(json.dumps(resolved))


def test_it_knows_every_row_that_it_has_learned(model, then):
    """The files are copies, so it parses them again and must find the same fingerprints."""
    for files in then["days"][:2]:
        again = behaviour.trained(model, *files)
        assert [(day["rows"], day["skipped"]) for day in again["days"]] == [(0, 72)]
        assert (again["unchanged_files"], again["late_rewards"]) == (0, 0)
    assert again["decisions"] == nearly(then["decisions"][2])


@pytest.mark.slow_except(name=["with_ids", "plain"])
def test_it_learns_the_next_day_and_its_pending_rows_as_the_release_did(model, then):
    assert behaviour.trained(model, *then["days"][2]) == nearly(then["trained"])


@pytest.mark.slow_except(name=["with_times", "plain"])
def test_a_rollback_brings_back_a_version_that_learns_its_next_day_again(model, then):
    assert behaviour.document("daily", "rollback", model)["copy_of"] == 1
    assert behaviour.decisions(model) == nearly(then["decisions"][1])
    assert behaviour.trained(model, *then["days"][1])["decisions"] == nearly(then["decisions"][2])


def test_it_has_a_report_and_forgets_a_unit_whose_id_is_a_category(model, cli):
    assert "Nothing shows yet" in cli("report", str(model)).out
    store = Store(model)
    for version in store.readable():
        config = version.config | {"columns": version.config["columns"] | {"unit": "city"}}
        store.write(dataclasses.replace(version, config=config))
    assert behaviour.document("daily", "forget", model, "--unit", "Oslo")["names"] == 1
    assert not holds(model, "Oslo")
    assert holds(model, "rich")
