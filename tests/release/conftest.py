import json
import shutil
from pathlib import Path

import pytest

from tests.release import behaviour
from tests.release.frozen import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of one release's fixtures. Nothing may write to it."""
    return request.param


@pytest.fixture
def recorded(release):
    """What those fixtures did under the release that made them."""
    return json.loads((release / "recorded.json").read_text())


@pytest.fixture
def stored(release):
    """Copies a fixture into the working folder, beside the plugins that it may need."""
    behaviour.write_plugins(release / "docs")
    return lambda name: shutil.copytree(release / name, Path(name))
