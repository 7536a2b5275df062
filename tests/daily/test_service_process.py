"""`rlfw daily serve` as a process on loopback: other clients, workers, kills and training."""

import contextlib
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from benchmarks.service_client import serving
from tests.daily.logs import LINEAR, NEURAL, day, write
from tests.daily.requests import RANK, decisions, request, visit


@contextlib.contextmanager
def served(*arguments):
    with (
        serving(Path.cwd(), *arguments) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{server.port}", timeout=60, trust_env=False
        ) as client,
    ):
        yield server.process, client


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.1)
    return False


def test_microsofts_client_needs_only_the_endpoint(daily, monkeypatch):
    from azure.cognitiveservices.personalizer import PersonalizerClient, models
    from msrest.authentication import CognitiveServicesCredentials

    monkeypatch.setenv("RLFW_API_KEY", "secret")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with served() as (process, http):
        client = PersonalizerClient(str(http.base_url), CognitiveServicesCredentials("secret"))
        actions = [
            models.RankableAction(id=one, features=[{"of": {"taste": one}}]) for one in "abc"
        ]
        answer = client.rank(
            models.RankRequest(
                actions=actions,
                context_features=[{"time": "noon"}],
                excluded_actions=["c"],
                event_id="lunch/1",
                defer_activation=True,
            )
        )
        assert [one.probability for one in answer.ranking] == [0.5, 0.5, 0]
        assert (answer.event_id, answer.reward_action_id) == ("lunch/1", answer.ranking[0].id)
        client.events.activate(answer.event_id)
        client.events.reward(answer.event_id, 0.75)
        with pytest.raises(models.ErrorResponseException) as refusal:
            client.rank(models.RankRequest(actions=actions, excluded_actions=list("abc")))
        assert refusal.value.error.error.code == "InvalidRankRequest"
    assert process.returncode == 128 + signal.SIGTERM
    assert daily("evaluate", "uniform", "logs")["logged"]["value"] == 0.75


@pytest.mark.slow
def test_it_trains_itself_from_nothing():
    with served("--train-every=1s", *LINEAR) as (_, client):
        visit(client, 150)
        assert eventually(lambda: visit(client, 30) > 25)
        assert client.get("/health").json()["model_version"] > 0


@pytest.mark.slow
def test_workers_log_each_event_once_are_replaced_and_end_with_their_parent():
    def answers():
        def rank(number):
            body, headers = request(eventId=f"e{number // 4}"), {"Connection": "close"}
            return client.post(RANK, json=body, headers=headers).text

        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(rank, range(200)))

    def workers():
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(process.pid).children()
            return {one for one in children if "spawn_main" in " ".join(one.cmdline())}
        return set()

    with served("--workers=2") as (process, client):
        first = answers()
        assert len(set(first)) == len(decisions()) == 50
        (victim := workers().pop()).kill()
        assert eventually(lambda: len(workers() - {victim}) == 2)
        assert answers() == first
        assert "rlfw_decisions_total 50.0" in client.get("/metrics").text
        left = workers()
        process.kill()
        assert eventually(lambda: not any(map(is_alive, left)))


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
def test_at_the_limit_of_a_files_size_only_what_was_answered_is_logged():
    with served() as (process, client):
        padded = [request("x" * 20_000, eventId=f"e{number}") for number in range(20)]
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (250_000, resource.RLIM_INFINITY))
        statuses = [client.post(RANK, json=body).status_code for body in padded]
        assert set(statuses) == {201, 503}
        assert len(decisions()) == statuses.count(201)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert {client.post(RANK, json=body).status_code for body in padded} == {201}
        assert len(decisions()) == 20


@pytest.mark.slow
def test_a_neural_model_acts_without_tensorflow(daily):
    daily("train", "model", write("day.csv", day(1)), *NEURAL, "columns.features=[device]")
    code = "rlfw.load_model('model').act({'device': 'phone'}); print('tensorflow' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", f"import rlfw, sys; {code}"]) == b"False\n"
    )
