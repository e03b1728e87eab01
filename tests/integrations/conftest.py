"""Ultralytics is imported within the fixtures, so that without it the tests are skipped."""

import logging

import pytest


@pytest.fixture
def project(tmp_path):
    from ultralytics_runs import write_project

    return write_project(tmp_path)


@pytest.fixture
def log(caplog):
    from ultralytics.utils import LOGGER

    LOGGER.addHandler(caplog.handler)  # Ultralytics' logger does not propagate
    caplog.set_level(logging.INFO, LOGGER.name)
    yield caplog
    LOGGER.removeHandler(caplog.handler)
