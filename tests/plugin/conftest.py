import pytest

from tests.plugin import running
from tests.plugin.programs import PROGRAMS


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """One run of mypy over all the programs of these tests."""
    sources = {name: running.revealing(source) for name, source in PROGRAMS.items()}
    return running.check(tmp_path_factory.mktemp("plugin"), sources)
