import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.command import ROOT, Command

pytestmark = pytest.mark.full


@pytest.mark.parametrize("size", [2, 4])
def test_ranks_equal_one_pass_and_count_no_row_twice(needs, size, tmp_path):
    needs(module="torch")
    options = {
        "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        "stdout": subprocess.PIPE,
        "text": True,
    }
    with ExitStack() as stack:
        lines = [f"-m tests.engines.ranks {rank} {size} {tmp_path}" for rank in range(size)]
        ranks = [
            stack.enter_context(Command(ROOT).start(line, [sys.executable], **options))
            for line in lines
        ]
        assert [rank.communicate(timeout=600)[0].splitlines()[-1] for rank in ranks] == [
            "5 0.8"
        ] * size
