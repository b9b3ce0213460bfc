"""What `pvalue` adds to a default run on one thread: python bench/pvalue_cost.py

The run without it keeps the paper's three p-values. Each time is the least of five, taken in turn.
"""

from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np
import workloads
from measuring import clocked, print_header, print_row

import ptde
from ptde import chunk, null

N_REPEATS, N_GENES = 5, 1024


def seconds(counts: Any, time: Any, with_pvalue: bool) -> float:
    with ExitStack() as stack:
        if not with_pvalue:
            for module, name, nothing in (
                (null, "log_pvalue", lambda statistic, *_, **__: np.zeros(len(statistic))),
                (chunk, "dominated", lambda values, _: np.zeros(values.shape[1], bool)),
            ):
                stack.enter_context(mock.patch.object(module, name, nothing))
        cost = clocked(lambda: ptde.pseudotime_de(counts, time, n_threads=1, progress=False))[1]
    return cost["cpu_seconds"]


def main() -> None:
    data: dict[str, Any] = {name: workloads.public(name) for name in ("lps", "paul", "pancreas")}
    for n_cells, mean in ((500, 5), (500, 0.03), (2000, 0.03)):
        data[f"{n_cells} cells, mean {mean}"] = ptde.simulate(
            n_cells, N_GENES, mean=mean, mean_sd=2, depth_sd=0.5
        )
    print_header("Data", "Without, s", "With, s", "Added, %")
    for name, each in data.items():
        times = [
            [seconds(each.counts, each.pseudotime, used) for used in (False, True)]
            for _ in range(N_REPEATS)
        ]
        without, with_it = np.min(times, axis=0)
        print_row(name, without, with_it, 100 * (with_it / without - 1))


if __name__ == "__main__":
    main()
