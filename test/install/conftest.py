"""The source that the installations are made from."""

import shutil

import pytest

from installing import clone_working_tree


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    folder = clone_working_tree(tmp_path_factory.mktemp("source"))
    yield folder
    shutil.rmtree(folder)
