import pytest


@pytest.fixture
def torch(needs):
    module = needs(module="torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def Metric(needs):
    needs(module="torchmetrics")
    return needs(module="streammetrics.engines.lightning").Metric
