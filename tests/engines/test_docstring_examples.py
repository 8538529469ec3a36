"""The engines need extras, so pytest does not collect their doctests. They run here."""

import doctest

import pytest

pytestmark = pytest.mark.full


@pytest.mark.parametrize("engine", ["dask", "lightning", "spark", "torch", "transformers"])
def test_the_examples_print_what_is_shown(engine, needs, request):
    scope = {"spark": request.getfixturevalue("spark")} if engine == "spark" else {}
    needs(module="pyspark" if engine == "spark" else engine)
    # Without the module's own names, each example must import all that it uses.
    results = doctest.testmod(needs(module=f"streammetrics.engines.{engine}"), globs=scope)
    assert results.attempted
    assert not results.failed
