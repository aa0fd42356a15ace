"""One CPU thread beside the best peer: python -m benchmarks.cpu [PATTERN]

Set CXX to time another compiler. Each cell is latred's time in µs, and its speed against that peer.
"""

import argparse
import os
import re
from functools import partial

from latred.bench.cases import CASES, Setting
from latred.bench.timing import side_by_side

from . import regions, site_algebra

OPERATIONS = (
    *("norm2", "c_dot_product", "axpy_norm", "reduce.sum", "reduce.max", "reduce.argmax"),
    *("timeslice.norm2", "segments", "block.c_dot_product", "block.caxpy"),
)
L16 = (16,) * 4


def operation(name, n, precision):
    return CASES[name](Setting((n,) * 4, precision, "cpu")).forms()


def g5_dot(precision):
    _, fusion, args = next(site_algebra.calls(precision, "cpu"))
    return {"latred": [partial(fusion, *args)], "NumPy": site_algebra.numpy_forms(fusion, *args)}


def beside_numpy(make, **options):
    def forms(precision):
        call, ways, _ = make(L16, device="cpu", precision=precision, **options)
        return {"latred": [call], "NumPy": ways}

    return forms


AT_16 = {
    "⟨x,γ₅y⟩": g5_dot,
    "16 spin pairs a slice": beside_numpy(regions.correlators, momenta=None),
    "`restrict`, 24 vectors": beside_numpy(regions.transfer, restricts=True),
    "`prolong`, 24 vectors": beside_numpy(regions.transfer, restricts=False),
}


def cell(forms, seconds):
    times = side_by_side(forms, "cpu", seconds)
    ours = times.pop("latred")
    return f"{1e6 * ours:.{int(ours < 1e-4)}f} ({min(times.values()) / ours:.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="for the names of rows")
    parser.add_argument("--seconds", type=float, default=0.1, help="spent on each form")
    options, precisions = parser.parse_args(), ("double", "single")
    wanted = re.compile(options.pattern).search
    os.environ["LATRED_THREADS"] = "1"
    print("| | 8⁴ double | 8⁴ single | 24⁴ double | 24⁴ single |\n|---|---|---|---|---|")
    for name in filter(wanted, OPERATIONS):
        forms = (operation(name, n, precision) for n in (8, 24) for precision in precisions)
        print(f"| `{name}` | {' | '.join(cell(f, options.seconds) for f in forms)} |", flush=True)
    print("\n| | 16⁴ double | 16⁴ single |\n|---|---|---|")
    for name in filter(wanted, AT_16):
        cells = (cell(AT_16[name](precision), options.seconds) for precision in precisions)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
