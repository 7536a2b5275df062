import os
import sys

import pytest

from tests.plugins.making import install


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that counts as site-packages, here and in new processes."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    yield folder
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.fixture
def maze(cli, site, tmp_path):
    """A generated plugin, installed."""
    assert cli("new-plugin", "maze").status == 0
    (tmp_path / "maze/src/rlfw_maze").rename(site / "rlfw_maze")
    return install(site, "maze", "rlfw_maze:register")
