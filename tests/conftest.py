import logging
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.toys import backbones, world

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
if "PYTEST_XDIST_WORKER" in os.environ:  # The workers, and what they start, share the cores.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["VIDPARA_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session", autouse=True)
def _no_runs_in_the_checkout(pytestconfig):
    def written():
        return {*pytestconfig.rootpath.glob("checkpoints/*"), *pytestconfig.rootpath.glob("lightning_logs/*")}

    before = written()
    yield
    assert written() <= before, "A Trainer wrote into the checkout. Give it a default_root_dir."


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if "VIDPARA_DATA" not in os.environ:
        pytest.skip("VIDPARA_DATA is not set")
    return Path(os.environ["VIDPARA_DATA"])


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The folder of a tiny image encoder with random weights."""
    return backbones.image_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A folder of generated features and captions, which only a model that reads the video can learn."""
    return world.write(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def run(capsys):
    """Run the command line in this process. Return its exit code, stdout and stderr."""
    from vidpara.cli import main

    def command(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return command
