import pytest

from tests.plugins.making import install


@pytest.fixture
def maze(cli, site, tmp_path):
    """A generated plugin, installed."""
    assert cli("new-plugin", "maze").status == 0
    (tmp_path / "maze/src/rlfw_maze").rename(site / "rlfw_maze")
    return install(site, "maze", "rlfw_maze:register")
