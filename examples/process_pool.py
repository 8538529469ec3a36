"""Count files in worker processes. Any other engine follows the same three steps.

python examples/process_pool.py spawn part-*.csv
"""

import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from streammetrics import Accumulator, evaluate, set_threads


def count(empty: Accumulator, path: str) -> Accumulator:
    # 2. Each task fills a new accumulator and returns it, so a retried task counts once.
    return evaluate(path, into=empty.empty())


def main(start_method: str, paths: list[str]) -> None:
    empty = Accumulator()  # 1. The options are chosen once. Any kind will do.
    context = multiprocessing.get_context(start_method)
    # The processes already fill the cores, so each keeps to one thread.
    with ProcessPoolExecutor(mp_context=context, initializer=set_threads, initargs=(1,)) as pool:
        parts = pool.map(functools.partial(count, empty), paths)
        total = empty.empty().merge(*parts)  # 3. States add up, in any order.
    print(total.report())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
