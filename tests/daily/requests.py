"""Requests to the service, in which each device has an action that always pays."""

import json
from pathlib import Path

from rlfw.logs.events.service_log import segments
from tests.daily.logs import ARMS, BEST

RANK = "/personalizer/v1.0/rank"


def request(device="phone", arms=ARMS, **more):
    actions = [{"id": arm, "features": []} for arm in arms]
    return {"contextFeatures": [{"device": device}], "actions": actions, **more}


def reward(client, event_id, value, **options):
    return client.post(
        f"/personalizer/v1.0/events/{event_id}/reward", json={"value": value}, **options
    )


def visit(client, count, *, only_clicks=False):
    """Ranks and rewards `count` times, and returns how many actions paid."""
    clicks = 0
    for number in range(count):
        device = list(BEST)[number % len(BEST)]
        answer = client.post(RANK, json=request(device)).json()
        clicks += (click := int(answer["rewardActionId"] == BEST[device]))
        if click or not only_clicks:
            assert reward(client, answer["eventId"], click).status_code == 204
    return clicks


def logged(folder="logs"):
    lines = (line for file in segments(Path(folder)) for line in file.read_text().splitlines())
    return [json.loads(line) for line in lines]


def decisions(folder="logs"):
    return [record for record in logged(folder) if "c" in record]
