import pytest

from rlfw.agents.q.settings import DQNSettings
from rlfw.config.discovery import default_registry
from rlfw.core.errors import UsageError


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"batch_size": 0}, "agent.batch_size=0 must be at least 1"),
        ({"batch_size": 2.5}, "agent.batch_size=2.5 must be a whole number"),
        ({"batch_size": True}, "agent.batch_size=true must be a whole number"),
        ({"batch_size": "32"}, "agent.batch_size=32 must be a whole number, but is text"),
        ({"batch_size": None}, "agent.batch_size=null must be a whole number"),
        ({"learning_starts": 10**30}, "must be at most"),
        ({"learning_rate": 0}, "agent.learning_rate=0 must be above 0"),
        ({"learning_rate": "fast"}, "agent.learning_rate=fast must be a finite number"),
        ({"learning_rate": float("nan")}, "must be a finite number"),
        ({"discount": 1.5}, "agent.discount=1.5 must be at most 1"),
        ({"double": "yes"}, "agent.double=yes must be true or false"),
        ({"loss": "hubert"}, "agent.loss=hubert is not a choice. Did you mean huber?"),
        ({"hidden_units": [8, 0]}, "agent.hidden_units=[8,0] must be at least 1"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, message):
    with pytest.raises(UsageError) as error:
        DQNSettings(**values)
    assert message in str(error.value)


def test_values_take_the_declared_type():
    settings = DQNSettings(learning_starts=1e6, discount=1, hidden_units=64)
    assert (
        repr((settings.learning_starts, settings.discount, settings.hidden_units))
        == "(1000000, 1.0, (64,))"
    )


def test_every_built_in_setting_has_help():
    parts = [part.settings for part in default_registry()]
    schemas = parts + [section for part in parts for section in part.sections.values()]
    fields = [field for schema in schemas for field in schema.own_fields()]
    assert fields
    assert [field.name for field in fields if not field.metadata.get("doc")] == []
