import pytest

from opdiff.runtimes.workspace import Workspace
from opdiff.store.store import Store


@pytest.fixture
def workspace(tmp_path):
    made = Workspace(tmp_path / "scratch", lambda op: None)
    made.use(Store.open(tmp_path / "store").root)
    return made
