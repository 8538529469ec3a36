"""Fixtures for other programs. The benchmarks share them, without the settings in conftest.py."""

import importlib.util
import os
import shutil
import sys

import pytest

from tests.command import ROOT, free_port


@pytest.fixture(scope="session")
def needs():
    """Skips a test whose engine is missing, except in CI, where that is a failure."""

    def check(*, module=None, program=None):
        if importlib.util.find_spec(module) if module else shutil.which(program):
            return importlib.import_module(module) if module else shutil.which(program)
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        return stop(f"{module or program} is not installed")

    return check


@pytest.fixture
def browser(needs):
    """Chromium, which can reach nothing but 127.0.0.1."""
    needs(module="playwright")
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=needs(program="chromium"), args=flags)
        yield opened
        opened.close()


@pytest.fixture(scope="session")
def spark(needs, tmp_path_factory):
    needs(program="java")
    needs(module="pyspark")
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(free_port()),
        "spark.executorEnv.PYTHONPATH": str(ROOT),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with SparkSession.builder.master("local[2,3]").config(map=settings).getOrCreate() as session:
        yield session
