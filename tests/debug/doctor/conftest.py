import pytest


@pytest.fixture
def shadow(tmp_path, monkeypatch):
    """Makes child processes run `code` when they import `module`. No code means it is missing."""
    folder = tmp_path / "shadows"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)

    def write(module, code=None):
        missing = f"""raise ModuleNotFoundError("No module named '{module}'", name="{module}")"""
        (folder / f"{module}.py").write_text(missing if code is None else code)

    return write
