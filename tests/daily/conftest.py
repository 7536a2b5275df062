import json

import pytest


@pytest.fixture
def daily(cli):
    """Calls `rlfw daily ARGUMENTS --json`, which must succeed. `.err` is its last stderr."""

    def call(*arguments):
        finished = cli("daily", *map(str, arguments), "--json")
        assert finished.status == 0, finished.err
        call.err = finished.err
        return json.loads(finished.out)

    return call


@pytest.fixture
def refused(cli):
    """Calls `rlfw daily ARGUMENTS`, which must be the user's mistake. Returns the message."""

    def call(*arguments):
        finished = cli("daily", *map(str, arguments))
        assert finished.status == 2, finished.out + finished.err
        return finished.err

    return call
