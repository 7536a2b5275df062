"""The service's calls, its log, and training from that log, all in this process."""

import contextlib
import datetime
import errno
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import rlfw
from rlfw.daily.service.app import make_app
from rlfw.daily.service.server import ServiceOptions, open_service
from rlfw.logs.events import service_log
from tests.daily.logs import ARMS, BY_ID, DATED, LINEAR, NEURAL, UNDATED, day, total, write
from tests.daily.requests import RANK, decisions, logged, request, reward, visit
from tests.daily.test_lists_and_text import spelled, tagged


@pytest.fixture
def start():
    """Starts a worker on `model` and `logs`. Its client has the service as `.service`."""
    with contextlib.ExitStack() as stack:

        def started(*overrides, key=None):
            options = ServiceOptions(
                model=Path("model"), logs=Path("logs"), port=0, overrides=overrides
            )
            service = stack.enter_context(contextlib.closing(open_service(options)))
            client = TestClient(make_app(service, key))
            client.service = service
            return client

        yield started


@pytest.fixture
def client(start):
    return start()


@pytest.fixture
def clock(monkeypatch):
    """Sets the service's clock so many minutes back."""

    def set_back(minutes):
        class Earlier(datetime.datetime):
            @classmethod
            def now(cls, zone):
                return super().now(zone) - datetime.timedelta(minutes=minutes)

        module = type("datetime", (), {"datetime": Earlier, "UTC": datetime.UTC})
        monkeypatch.setattr("rlfw.daily.service.decision_log.datetime", module)

    return set_back


def rank(client, **more):
    answer = client.post(RANK, json=request(**more))
    assert answer.status_code == 201, answer.text
    return answer.json()


def shares(answer):
    return {one["id"]: one["probability"] for one in answer["ranking"]}


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for one in families for s in one.samples}


def mean_reward(daily, *arguments):
    return daily("evaluate", "uniform", "logs", *arguments)["logged"]["value"]


def test_without_a_model_the_offered_actions_are_equally_likely(client):
    answers = [rank(client, excludedActions=["news", "other"], eventId=f"e{n}") for n in range(60)]
    assert shares(answers[0]) == {"arts": 0.5, "sport": 0.5, "news": 0}
    assert all(one["rewardActionId"] == one["ranking"][0]["id"] for one in answers)
    drawn = Counter(one["rewardActionId"] for one in answers)
    assert drawn.keys() == {"arts", "sport"}
    assert min(drawn.values()) > 18
    assert not Path("model").exists()


@pytest.mark.slow_except(agent=[LINEAR])
@pytest.mark.parametrize("agent", [LINEAR, ()])
def test_the_log_trains_a_model_that_the_service_takes_up(client, daily, agent):
    clicks = visit(client, 150)
    result = daily("train", "model", "logs", *agent)
    assert (total(result), result["pending"]) == (150, 0)
    assert sum(one["reward"] * one["rows"] for one in result["days"]) == pytest.approx(clicks)
    client.service.model.refresh()
    answer, expected = rank(client), rlfw.load_model("model").act({"device": "phone"})
    assert shares(answer) == pytest.approx(expected.probabilities)
    assert shares(answer)["sport"] > 0.8
    last = decisions()[-1]
    assert (last["VWState"], last["p"][0]) == ({"m": "1"}, answer["ranking"][0]["probability"])
    visit(client, 30)
    result = daily("train", "model", "logs")
    assert (total(result), result["pending"]) == (30, 1)


@pytest.mark.parametrize("columns", [BY_ID, DATED, UNDATED])
def test_a_model_from_tables_is_served_and_learns_each_event_once(start, daily, columns):
    daily("train", "model", write("day.csv", day(1, 150)), *LINEAR, *columns)
    client = start()
    odd = [{"device": "watch", "age": "old", "member": 7, "new": 1}]
    assert (
        len(
            rank(client, contextFeatures=odd, arms=[*ARMS, "cars"], deferActivation=True)["ranking"]
        )
        == 4
    )
    assert shares(rank(client, deferActivation=True))["sport"] > 0.8
    for count in (20, 5):
        visit(client, count)
        assert total(daily("train", "model", "logs", "day.csv")) == count
    counted = metrics(client)
    assert counted["rlfw_unseen_features_total", "context", "new"] == 1
    assert counted["rlfw_unseen_features_total", "value", "device"] == 1
    assert counted["rlfw_unseen_features_total", "value", "age"] == 1


def test_a_clicked_decision_waits_as_long_as_the_others(client, daily, clock):
    clock(11)
    clicks = visit(client, 30, only_clicks=True)
    clock(0)
    visit(client, 30, only_clicks=True)
    result = daily("train", "model", "logs", *LINEAR)
    assert (total(result), result["pending"]) == (30, 30)
    assert result["days"][0]["reward"] == pytest.approx(clicks / 30)
    result = daily("train", "model", "logs", "--until", "2100-01-01")
    assert (total(result), result["pending"]) == (30, 0)


def test_training_before_any_window_has_closed_makes_no_model(client, daily, refused):
    rank(client)
    assert daily("train", "model", "logs")["pending"] == 1
    assert not Path("model").exists()
    assert "still open" in refused("evaluate", "uniform", "logs")


def test_a_copy_of_the_log_closes_no_window_after_it_was_made(client, daily, clock):
    clock(11)
    rank(client)
    shutil.copytree("logs", "copy")
    for file in service_log.segments(Path("copy")):
        os.utime(file, (0, file.stat().st_mtime - 600))
    assert daily("train", "model", "copy", *LINEAR)["pending"] == 1
    assert total(daily("train", "model", "logs", *LINEAR)) == 1


@pytest.mark.parametrize(("repeats", "expected"), [("first", 1), ("max", 3), ("sum", 7)])
def test_a_retried_reward_counts_once(start, daily, repeats, expected):
    client = start(f"rewards.repeats={repeats}")
    rank(client, eventId="a/b c")
    for value, request_id in ((1, ""), (1, ""), (3, "x"), (3, "x"), (3, "y")):
        reward(client, "a%2Fb%20c", value, headers={"x-ms-client-request-id": request_id})
    assert mean_reward(daily, "rewards.window_hours=0") == expected


def test_a_sum_of_rewards_stays_within_the_limit(start, daily):
    rank(client := start("rewards.repeats=sum"), eventId="e")
    for value in (1e30, 9e29):
        reward(client, "e", value)
    assert mean_reward(daily, "rewards.window_hours=0") == pytest.approx(1e30)


def test_a_late_reward_gives_way_to_the_default(start, daily, clock):
    client = start("rewards.default=-1", "rewards.window_hours=1")
    clock(130)
    for event_id in ("timely", "late"):
        rank(client, eventId=event_id)
    clock(71)
    reward(client, "timely", 5)
    clock(69)
    reward(client, "late", 100)
    result = daily("train", "model", "logs", *LINEAR)
    assert (result["days"][0]["reward"], result["late_rewards"]) == (2, 1)


def test_a_reward_that_overtakes_its_decision_counts(client, daily, clock):
    clock(61)
    assert reward(client, "early", 4).status_code == 204
    clock(0)
    rank(client, eventId="early")
    assert mean_reward(daily) == 4


def test_a_deferred_event_counts_only_once_it_is_activated(client, daily, clock):
    clock(200)
    for event_id in ("shown", "hidden"):
        rank(client, eventId=event_id, deferActivation=True)
    clock(0)
    assert client.post("/personalizer/v1.0/events/shown/activate").status_code == 204
    reward(client, "shown", 1)
    reward(client, "hidden", 9)
    assert mean_reward(daily) == 1


def test_a_repeated_event_gets_its_first_answer_from_any_worker_and_version(start, daily, clock):
    first, second = start(), start()
    clock(90)
    answer = rank(first, eventId="é", excludedActions=["arts"])
    clock(0)
    visit(first, 30)
    daily("train", "model", "logs", *LINEAR)
    second.service.model.refresh()
    assert rank(second, eventId="é", arms=["other"]) == answer
    shutil.rmtree("logs/.index")
    assert rank(start(), eventId="é") == answer
    assert len(decisions()) == 31


def test_what_a_killed_worker_left_is_indexed_or_cut_off(client, daily):
    visit(client, 3)
    orphan = json.dumps(decisions()[0] | {"EventId": "orphan"})
    with service_log.segments(Path("logs"))[-1].open("a") as stream:
        stream.write(f"{orphan}\n{orphan[:50]}")
    assert daily("evaluate", "uniform", "logs", "rewards.window_hours=0")["rows"] == 4
    rank(client, eventId="orphan")
    rank(client, eventId="next")
    assert [one["EventId"] for one in decisions()[3:]] == ["orphan", "next"]


def test_a_write_that_fails_gets_503_and_leaves_nothing(client, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    rank(client, eventId="before")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", full)
        assert client.post(RANK, json=request(eventId="during")).status_code == 503
        assert reward(client, "before", 1).status_code == 503
        assert "the disk is full" in client.get("/health").json()["problems"][0]
    assert len(logged()) == 1
    rank(client, eventId="during")
    assert len(logged()) == 2
    assert client.get("/health").json()["status"] == "ok"


def test_a_damaged_version_is_reported_while_the_last_good_one_serves(start, daily):
    visit(client := start(), 30)
    daily("train", "model", "logs", *LINEAR)
    client.service.model.refresh()
    Path("model/versions/000002.json").write_text("{")
    client.service.model.refresh()
    for worker in (client, start()):
        health = worker.get("/health").json()
        assert (health["status"], health["model_version"]) == ("degraded", 1)
        assert "000002.json is damaged" in health["problems"][0]
        assert metrics(worker)["rlfw_model_damaged",] == 1
        assert len(rank(worker)["ranking"]) == 3
    daily("rollback", "model")
    client.service.model.refresh()
    assert client.get("/health").json() == {"status": "ok", "model_version": 3, "problems": []}


@pytest.mark.slow
def test_an_action_without_features_has_those_that_it_had_last(client, daily):
    actions = [{"id": arm, "features": [{"size": size}]} for size, arm in enumerate(ARMS)]
    for number in range(60):
        answer = rank(client, actions=actions, eventId=f"e{number}")
        reward(client, answer["eventId"], ARMS.index(answer["rewardActionId"]))
    daily("train", "model", "logs", *NEURAL)
    client.service.model.refresh()
    assert shares(rank(client)) == pytest.approx(shares(rank(client, actions=actions)))


def nested(depth):
    return {"_a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b" " * 1_000_001, 413, "1,000,000 bytes"),
        (iter([b" " * 600_000] * 2), 413, "1,000,000 bytes"),
        ([], 400, "The body"),
        ({}, 400, "actions: Field required"),
        (request(arms=[]), 400, "at least 1 item"),
        (request(arms=range(501)), 400, "at most 500 items"),
        (request(arms=["7", "7.0"]), 400, "comes twice"),
        (request(arms=[" "]), 400, "actions.0.id"),
        (request(excludedActions=ARMS), 400, "leaves none"),
        (request(eventId="x" * 257), 400, "at most 256"),
        (request(eventId="a\nb"), 400, "control characters"),
        (request(contextFeatures=[nested(40)]), 400, "nested over 32"),
        (request(contextFeatures=[{"k" * 600: 1}]), 400, "500 characters"),
        (request(contextFeatures=[{"v": [0] * 20_001}]), 400, "20,000 features"),
        (json.dumps(request("é" * 400_000), ensure_ascii=False).encode(), 413, "In the log"),
        (request(learningMode="Apprentice"), 400, "Apprentice mode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_rank_call_is_refused_and_not_logged(client, body, status, message):
    answer = client.post(RANK, **{"json" if isinstance(body, dict | list) else "content": body})
    assert answer.status_code == status
    assert message in answer.json()["error"]["message"]
    assert not logged()


@pytest.mark.parametrize("value", [None, "much", 1e31, [1], "NaN"])
def test_a_reward_must_be_a_number(client, value):
    assert reward(client, "e", value).json()["error"]["code"] == "InvalidRewardRequest"


def test_keys_are_read_in_any_case(client):
    client.post(RANK, json={"Actions": [{"Id": 7}], "ContextFeatures": [{"a": 1}], "other": 1})
    assert decisions()[0]["c"] == {"FromUrl": [{"a": 1}], "_multi": [{"_tag": "7", "j": []}]}


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("configurations/service", 400, "Apprentice mode"),
        ("evaluations", 400, "rlfw daily evaluate"),
        ("nothing", 404, "/openapi.json"),
        ("rank", 405, "Method Not Allowed"),
    ],
)
def test_other_calls_are_refused_by_name(client, path, status, message):
    answer = client.put(f"/personalizer/v1.0/{path}")
    assert answer.status_code == status
    assert message in answer.json()["error"]["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Ocp-Apim-Subscription-Key": "secre"}, 401),
        ({"Authorization": b"Bearer \xe9"}, 401),
        ({"Authorization": "Basic secret"}, 401),
        ({"Ocp-Apim-Subscription-Key": "secret"}, 201),
        ({"Authorization": "bearer secret"}, 201),
    ],
)
def test_a_key_guards_all_but_health(start, headers, status):
    client = start(key="secret")
    assert client.post(RANK, json=request(), headers=headers).status_code == status
    assert [client.get(path).status_code for path in ("/metrics", "/health")] == [401, 200]


def test_without_a_key_a_web_page_is_refused(client):
    assert reward(client, "e", 1, headers={"Origin": "https://example.com"}).status_code == 403


def test_metrics_count_each_decision_once_under_a_bounded_number_of_labels(client):
    for number in (*range(204), 0):
        rank(client, arms=[f'"arm {number}'], eventId=f"e{number}")
    reward(client, "e0", 2.5)
    reward(client, "unknown", 1)
    counted = metrics(client)
    assert counted["rlfw_decisions_total",] == 204
    assert counted["rlfw_arm_share", '"arm 0'] == 1 / 204
    assert counted["rlfw_arm_decisions_total", "(other)"] == 4
    assert (counted["rlfw_rewards_total",], counted["rlfw_reward_sum",]) == (1, 2.5)
    assert counted["rlfw_request_latency_seconds_count", "rank"] == 205


def test_the_openapi_document_has_the_calls_and_all_that_they_refer_to(client):
    document = client.get("/openapi.json").json()
    assert {RANK, "/personalizer/v1.0/events/{eventId}/reward"} < document["paths"].keys()
    names = {part.split('"')[0] for part in json.dumps(document).split("#/components/schemas/")[1:]}
    assert names == document["components"]["schemas"].keys()
    assert "deferActivation" in document["components"]["schemas"]["RankRequest"]["properties"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--host", "0.0.0.0"), "RLFW_API_KEY"),
        (("--logs", "model/logs"), "inside the model's folder"),
        (("agent.nothing=1",), "agent.nothing"),
        (("rewards.window_hours=0",), "above 0"),
    ],
)
def test_a_mistake_is_refused_before_serving(refused, monkeypatch, arguments, message):
    monkeypatch.delenv("RLFW_API_KEY", raising=False)
    assert message in refused("serve", "model", "--logs", "logs", "--port", 0, *arguments)


PAGES = "/personalizer/v1.0/multislot"


def page(*slots, **more):
    slots = slots or ({}, {})
    return request(slots=[{"id": f"slot {n}", **one} for n, one in enumerate(slots)], **more)


def test_a_page_is_filled_without_repeats_and_each_slot_learns_its_reward(client, daily):
    for number in range(120):
        answer = client.post(f"{PAGES}/rank", json=page(eventId=f"e{number}")).json()
        top, second = answer["slots"]
        assert top["rewardActionId"] != second["rewardActionId"]
        assert (top["probability"], second["probability"]) == (pytest.approx(1 / 3), 0.5)
        clicked = [one["id"] for one in answer["slots"] if one["rewardActionId"] == "news"]
        if rewards := [{"slotId": slot, "value": 1} for slot in clicked]:
            sent = client.post(f"{PAGES}/events/e{number}/reward", json={"reward": rewards})
            assert sent.status_code == 204
    assert client.post(f"{PAGES}/rank", json=page(eventId="e119")).json() == answer
    assert client.post(RANK, json=request(eventId="e119")).status_code == 400
    found = daily("evaluate", "arm:news", "logs", "--until", "2100-01-01", "--against", "uniform")
    assert (found["rows"], found["dr"]["value"]) == (240, pytest.approx(0.5, abs=0.03))
    assert total(daily("train", "model", "logs", "--until", "2100-01-01", *LINEAR)) == 240
    scores = rlfw.load_model("model").act({"device": "phone"}).scores
    assert scores["news"] > 0.8 > 0.2 > scores["arts"]


def test_an_action_is_kept_for_a_slot_that_allows_few(client):
    narrow = {"excludedActions": ["arts", "news"]}
    for _ in range(20):
        slots = client.post(f"{PAGES}/rank", json=page({}, narrow)).json()["slots"]
        assert [(one["rewardActionId"] == "sport", one["probability"]) for one in slots] == [
            (False, 0.5),
            (True, 1),
        ]
    refusal = client.post(f"{PAGES}/rank", json=page(narrow, narrow))
    assert "too few actions" in refusal.json()["error"]["message"]
    assert client.post(f"{PAGES}/rank", json=page({"id": "a"}, {"id": "a"})).status_code == 400


def test_the_service_holds_out_the_units_that_act_does(start, daily):
    rows = [row | {"user.id": n} for n, row in enumerate(day(1))]
    settings = ("holdout.share=0.3", "holdout.policy=arm:arts", "columns.unit=user.id")
    daily("train", "model", write("a.csv", rows), *BY_ID, *LINEAR, *settings)
    client, model = start(), rlfw.load_model("model")
    for row in rows:
        features = [{"device": "phone", "user": {"id": row["user.id"]}}]
        answer = client.post(RANK, json=request(contextFeatures=features)).json()
        is_baseline = answer["ranking"][0] == {"id": "arts", "probability": 1}
        assert is_baseline == model.act(row).holdout == decisions()[-1]["_holdout"]
    totals = daily("train", "model", "logs", "--until", "2100-01-01")["totals"]
    assert totals["holdout"]["rows"] == sum(not one["_holdout"] for one in decisions()) < 55


def test_a_requests_list_is_the_column_of_lists_that_a_table_had(start, daily):
    rows = [row | {"id": n} for n, row in enumerate(spelled(tagged(0), "|".join))]
    daily("train", "model", write("a.csv", rows), "columns.id=id", *LINEAR)
    client = start()
    for tags, best in ((["Golf", "jazz"], "sport"), (["jazz"], "arts")) * 20:
        ranking = client.post(RANK, json=request(contextFeatures=[{"tags": tags}])).json()[
            "ranking"
        ]
        assert max(ranking, key=lambda one: one["probability"])["id"] == best
    assert total(daily("train", "model", "logs", "rewards.window_hours=0")) == 40
    assert rlfw.load_model("model").features == ["tags"]
