import os
import shlex
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import streammetrics
from streammetrics.cli import main
from streammetrics.kernels import jit
from streammetrics.stats.attribution import attribute
from tests.command import Command
from tests.external import browser, needs, spark  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Or the order of the tests would decide which ones run compiled code. test_jit.py compares both.
jit.INTERPRETED_ROWS = 0

# Once Spark Connect has run, gRPC's fork handlers abort a child process now and then.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cli" in getattr(item, "fixturenames", ()):  # each command takes over a second to start
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def faults_in_explanations(monkeypatch):
    """A verdict or an incident survives any error in its explanation, but a test must not."""
    monkeypatch.setattr(attribute, "RAISES_FAULTS", True)


@pytest.fixture
def published():
    """Reads a public prediction file. These are kept beside the repository, not in it."""
    folder = Path(os.environ.get("STREAMMETRICS_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("the public prediction files are absent; set STREAMMETRICS_DATA")
    return folder


@pytest.fixture
def four_threads():
    streammetrics.set_threads(4)
    yield
    streammetrics.set_threads(None)


@pytest.fixture
def cli(tmp_path):
    """Runs the installed command in a scratch folder; `cli.start` does not wait for it."""
    return Command(tmp_path)


@pytest.fixture(autouse=True)
def _forget_custom_metrics():
    """A metric that a test or an example registers must not reach the next test."""
    yield
    if custom := sys.modules.get("streammetrics.metrics.custom"):
        for key in [key for key, metric in custom.METRICS.items() if metric.is_custom]:
            custom.forget(key)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Like `cli`, but in this process, which is much quicker. Returns what was printed."""
    monkeypatch.chdir(tmp_path)

    def call(line, code=0):
        monkeypatch.setattr(sys, "argv", ["streammetrics", *shlex.split(line)])
        with warnings.catch_warnings(action="always"), pytest.raises(SystemExit) as leaving:
            main()
        printed = capsys.readouterr()
        assert leaving.value.code == code, printed.err
        return printed

    return call
