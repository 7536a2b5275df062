"""Vowpal Wabbit's text formats and DSJSON, as train, evaluate and env=logs read them."""

import gzip
import json
import random
from pathlib import Path

import pytest

import rlfw
from rlfw.core.errors import UsageError
from rlfw.logs.columns import open_log
from rlfw.logs.events.features import flat_features
from rlfw.logs.events.table import EventTable
from rlfw.logs.settings import LogFormat
from tests.daily.logs import LINEAR, NEURAL, total

ADF = """\
shared |user age:30 device=phone
0:-1:0.5 |item topic=sport
|item topic=arts

shared |user age:50 device=desk
|item topic=sport
|item topic=news size:2
0:2:0.25 |item topic=arts
"""


UNSET = ("_group", "_depth")


def saved(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def rows(name, text):
    """The file's rows as a table has them, without empty cells."""
    found = []
    for chunk in open_log(Path(saved(name, text)), LogFormat()).chunks():
        cells = zip(*(column.to_pylist() for column in chunk.columns.values()), strict=True)
        found += [dict(zip(chunk.columns, row, strict=True)) for row in cells]
    return [
        {k: v for k, v in row.items() if v not in (None, "", [], b"{}") and (v or k not in UNSET)}
        for row in found
    ]


def exported(number, context, actions, taken, reward, day=1):
    """An event of a uniform policy, as Personalizer exports it. `actions` maps ids to features."""
    order = [taken + 1, *(n + 1 for n in range(len(actions)) if n != taken)]
    multi = [{"_tag": k, "i": {"constant": 1, "id": k}, "j": [v]} for k, v in actions.items()]
    return {
        "_label_cost": -reward,
        "_label_probability": 1 / len(actions),
        "_label_Action": taken + 1,
        "_labelIndex": taken,
        "o": [{"v": reward, "EventId": f"e{day}-{number}", "ActionTaken": False}],
        "Timestamp": f"2026-01-{day:02}T10:00:{number % 60:02}.1234567Z",
        "EventId": f"e{day}-{number}",
        "a": order,
        "c": {"FromUrl": [context], "_multi": multi},
        "p": [1 / len(actions)] * len(actions),
    }


def dsjson(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def nearest_wins(day, count=400, feature="distance"):
    """Each request has its own distances, and the nearest shop pays."""
    rng = random.Random(day)
    for number in range(count):
        shops = {shop: {"distance": rng.random()} for shop in "abc"}
        for features in shops.values() if feature != "distance" else ():
            features[feature] = rng.random()
        taken, values = rng.randrange(3), [one[feature] for one in shops.values()]
        yield exported(
            number, {"hour": rng.random()}, shops, taken, values[taken] == min(values), day
        )


def test_nested_features_are_named_by_their_paths():
    nested = [
        {"User": {"Age": 31, "_note": "x", "at": [47.5, -122], "Full  Name": None}},
        {"tags": ["red", "Big"], "id": 2**60, "seen": [{"topic": "a"}, {"topic": "b"}]},
    ]
    assert flat_features(nested) == {
        **{"user.age": 31, "user.at.0": 47.5, "user.at.1": -122, "tags=red": 1, "tags=big": 1},
        **{"id": str(2**60), "seen.topic": "a", "seen.topic=a": 1, "seen.topic=b": 1},
    }


def test_a_cb_line_has_a_cost_scaled_namespaces_and_allowed_actions():
    text = "2:1.5:0.4 'tag|a:2 x:3 y | z colour=red\n1 3:-1:0.5 |b :7 :8\n| only a test\n"
    first, second = rows("log.txt", text)
    assert first == {
        **{"_action": "2", "_reward": -1.5, "_propensity": 0.4},
        **{"a.x": 6, "a.y": 2, "z": 1, "colour": "red"},
    }
    assert (second["_action"], second["_reward"], second["_available"]) == ("3", 1, ["1", "3"])
    assert (second["b.0"], second["b.1"]) == (7, 8)


@pytest.mark.parametrize("text", [ADF, ADF.rstrip(), f"\n\n{ADF}\n\n", ADF.replace("\n", "\r\n")])
def test_in_cb_adf_the_line_with_the_cost_names_the_action(text):
    first, second = rows("log.dat", text)
    assert (first["_action"], first["_reward"], first["user.device"]) == ("0", 1, "phone")
    assert (second["_action"], second["_reward"], second["_propensity"]) == ("2", -2, 0.25)
    assert json.loads(second["_offered_features"][1]) == {"item.topic": "news", "item.size": 2}
    assert json.loads(second["_arm_features"]) == {"item.topic": "arts"}


def test_cb_adf_needs_no_shared_line():
    found = rows("log.txt", "| a\nitem:1:0.5 | b\n\n1:0:1 | a\n\n1:0:1 | b\n")
    assert [row["_action"] for row in found] == ["1", "0", "0"]


def test_an_action_may_have_a_name_and_a_tag_a_colon():
    found = rows("log.txt", "arts:-1:0.5 10:5| a\n2:3:0.5|b c\n")
    assert [(row["_action"], row["_reward"]) for row in found] == [("arts", 1), ("2", -3)]


@pytest.mark.parametrize(
    "text",
    [
        "time|action|reward\n12:30:01|a|1\n",
        "12:30:01|a|1\n12:30:00|b|0\n",
        '{"EventId": "e", "action": "a", "RewardValue": 1}\n',
        "action | reward\n1 | 0\n",
        '{"a": [1], "c": {"x": 1}, "action": "a", "reward": 1}\n',
    ],
)
def test_a_table_is_not_taken_for_a_log_of_events(text):
    assert not isinstance(open_log(Path(saved("log.txt", text)), LogFormat()), EventTable)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1:0:0.5 | a\n1:x:0.5 | b\n", "line 2 cannot be read. A label is action:cost:probability"),
        ("1:0:0.5 2:1:0.5 | a\n", "line 1 gives its event a second cost"),
        ("1:0:0.5 | a\n2:0:1.5 | a\n", "line 2, column _propensity"),
        (
            "ccb shared | a\nccb action | b\nccb slot 0:1:0.5 | c\n",
            "conditional contextual bandits",
        ),
        (ADF.replace("\n\n", "\n"), "line 4 is shared, and needs a blank line before it"),
        ('{"c": {"_multi": [{}], "_slots": [{}]}, "_outcomes": []}\n', "a cost for each slot"),
        ('{"_label_cost": 0, "a": [3], "c": {"_multi": [{}]}}\n', "do not name the same actions"),
        ('{"_label_cost": 0, "c": {"x": 1}}\n', "line 1 is not a DSJSON event"),
        ('{"_label_cost": 0, "a": [1], "c": {"_multi": [{}]}}\n{"_lab\n', "line 2 is not JSON"),
    ],
)
def test_a_bad_event_is_refused_with_its_line(refused, text, message):
    assert message in refused("evaluate", "uniform", saved("log.txt", text))


def test_ips_counts_a_cost_as_a_loss_among_each_rows_own_actions(daily):
    found = daily("evaluate", "uniform", saved("log.vw", ADF))
    assert found["ips"]["value"] == pytest.approx((1 * (1 / 2) / 0.5 - 2 * (1 / 3) / 0.25) / 2)
    in_costs = daily("evaluate", "uniform", "log.vw", "columns.goal=minimize")
    assert in_costs["ips"]["value"] == pytest.approx(-found["ips"]["value"])


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
def test_a_model_from_cb_text_lowers_the_cost(daily, goal):
    rng, lines = random.Random(0), []
    for _ in range(300):
        action, word = rng.choice("12"), rng.choice(["hot", "cold"])
        lines.append(f"{action}:{int((action == '1') != (word == 'hot'))}:0.5 | {word}\n")
    daily("train", "model", saved("log.vw", "".join(lines)), *LINEAR, f"columns.goal={goal}")
    model = rlfw.load_model("model")
    assert model.act({"hot": 1}).probabilities["1"] > 0.9
    assert model.act({"cold": 1}).probabilities["2"] > 0.9


def test_an_export_leaves_out_checkpoints_stray_rewards_and_skipped_events(daily):
    events = list(nearest_wins(1, 10))
    events[0]["_skipLearn"] = True
    stray = {"RewardValue": 1.0, "EnqueuedTimeUtc": "2026-01-01T10:00:00Z", "EventId": "other"}
    text = dsjson([[{"PartitionId": "0"}], stray, *events])
    Path("log.json.gz").write_bytes(gzip.compress(text[:-40].encode()))
    result = daily("train", "model", "log.json.gz", *LINEAR)
    assert [(day["day"], day["rows"]) for day in result["days"]] == [("2026-01-01", 8)]
    assert "_skipLearn (1)" in daily.err
    assert "half a line" in daily.err
    assert total(daily("train", "model", saved("whole.json", text))) == 1


@pytest.mark.slow_except(agent=[LINEAR])
@pytest.mark.parametrize("agent", [LINEAR, NEURAL[:1]])
def test_features_that_differ_for_each_request_are_learned_and_evaluated(daily, agent):
    daily("train", "model", saved("1.json", dsjson(nearest_wins(1))), *agent)
    found = daily("evaluate", "model", saved("2.json", dsjson(nearest_wins(2))))
    assert found["verdict"] == "better"
    assert found["snips"]["value"] > 0.7
    today = rlfw.load_model("model").with_arms({"id": ["x", "y"], "distance": [0.9, 0.1]})
    assert today.act({}).probabilities["y"] > 0.8


def test_a_feature_that_the_arms_gain_later_is_learned(daily):
    daily("train", "model", saved("1.json", dsjson(nearest_wins(1, 40))), *LINEAR)
    daily("train", "model", saved("2.json", dsjson(nearest_wins(2, feature="price"))))
    found = daily("evaluate", "model", saved("3.json", dsjson(nearest_wins(3, feature="price"))))
    assert found["snips"]["value"] > 0.7


def test_a_flag_that_only_some_later_requests_have_is_learned(daily):
    def events(day, flag):
        for n in range(200):
            context, taken = {"tags": [flag]} if flag and n % 2 else {}, n // 2 % 2
            yield exported(n, context, {"a": {}, "b": {}}, taken, taken == bool(context), day)

    daily("train", "model", saved("1.json", dsjson(events(1, None))), *LINEAR)
    daily("train", "model", saved("2.json", dsjson(events(2, "sale"))))
    model = rlfw.load_model("model")
    assert model.act({"tags": ["sale"]}).probabilities["b"] > 0.9
    assert model.act({}).probabilities["a"] > 0.9


def test_no_request_stops_training(daily):
    odd = ["n/a", "1,234", True, 1e300, [], {"a": 1}, "x" * 9000, "\x1b[2J\n"]

    def events(day):
        for n in range(120):
            context = {"age": odd[n % 8] if n > 100 else n * 1.5, "member": n % 2 == 0 or day - 1}
            context |= {f"key{day}-{n}-{k}": 1 for k in range(6)} | {"": 1, "reward": 3}
            arms = {"Total": {"size": context["age"]}, "total": {"size": 1}, "7.0": {}}
            yield exported(n, context, arms, n % 3, 1, day) | {
                "EventId": f"{day}{n // 2}" + ".0" * (n % 2)
            }

    saved("logs/1.json", dsjson(events(1)))
    saved("logs/2.json", dsjson(events(2)))
    assert total(daily("train", "model", "logs", *LINEAR, "agent.max_arms=3")) == 240
    assert "\x1b" not in daily.err
    assert sorted(rlfw.load_model("model").arms) == ["7.0", "Total", "total"]


def test_a_short_first_file_and_stray_values_cost_no_feature(daily):
    def events(day, count):
        rng = random.Random(day)
        for n in range(count):
            context = {"city": f"c{rng.randrange(80) if day > 1 else n}", "action": "xy"[n % 2]}
            context |= {"price": rng.random() if n else "05"}
            if day > 1:
                context |= {"page": "ab"[n % 2] if n else "at 10:30", "user": {"id": f"u{n}"}}
            yield exported(n, context, {"a": {}, "b": {}}, n % 2, 1, day)

    daily("train", "model", saved("1.json", dsjson(events(1, 55))), *LINEAR, "columns.unit=user.id")
    assert rlfw.load_model("model").features == ["action_", "price"]
    daily("train", "model", saved("2.json", dsjson(events(2, 300))))
    assert rlfw.load_model("model").features == ["action_", "price", "city", "page"]


def test_a_day_with_too_many_arms_to_evaluate_is_learned(daily, monkeypatch):
    for module in ("rlfw.logs.settings", "rlfw.daily.training"):
        monkeypatch.setattr(f"{module}.MOST_ARMS", 20)
    events = (exported(n, {}, {f"{n}{arm}": {} for arm in "abc"}, 0, 1) for n in range(10))
    (found,) = daily("train", "model", saved("1.json", dsjson(events)), *LINEAR)["days"]
    assert (found["rows"], found["estimate"]) == (10, None)


def test_a_backtest_reads_events(train):
    saved("logs/1.json", dsjson([*nearest_wins(1, 60), *nearest_wins(2, 60)]))
    run = train("env=logs", "env.path=logs", *LINEAR)
    assert run.status == 0, run.err
    first, second = (row["train/return"] / 60 for row in run.rows("train/return"))
    assert first < 0.5 < second


def test_contexts_must_be_a_table(daily):
    daily("train", "model", saved("log.vw", ADF), *LINEAR)
    with pytest.raises(UsageError, match="only train and evaluate read"):
        rlfw.load_model("model").act_table("log.vw")
