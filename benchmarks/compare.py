"""This tree beside the release, in one run: python -m benchmarks.compare GROUP ...

Each is timed in a process of its own, and the two take turns. QUDA's speed is known only beside
the release's, so this tree's is scaled from that.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.comparisons import CASES, GROUPS, QUDA

RELEASE, ROOT, ROUNDS = "b4332fc", Path(__file__).parent.parent, 3

WORKER = """
import sys
sys.path[0] = sys.argv[1]
import latred
sys.path[0] = sys.argv[2]
from benchmarks.compare import serve
serve(sys.argv[3])
"""


def serve(device):
    """Answer each line, which names a case and a form of it, with its time."""
    from latred.bench import timing
    from latred.storage import devices

    device, name, work = devices.resolve(device), None, None
    for line in sys.stdin:
        wanted, form, seconds = json.loads(line)
        if wanted != name:
            work = forms = None  # its memory is needed for the next
            if device != "cpu":
                devices.library(device).get_default_memory_pool().free_all_blocks()
            name, work = wanted, CASES[wanted](device)
        time = None
        if form == "copy" and work.bytes:
            time = work.bytes / timing._copy_rate(device, work.bytes, seconds)
        elif form == "latred" or (form == "cuBLAS" and work.cublas):
            forms = [work.run] if form == "latred" else list(work.cublas())
            time = timing.side_by_side({form: forms}, device, seconds)[form]
        print(json.dumps(time), flush=True)


class Worker(subprocess.Popen):
    def __init__(self, tree, device):
        command = [sys.executable, "-c", WORKER, str(tree), str(ROOT), device]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def time(self, name, form, seconds):
        print(json.dumps([name, form, seconds]), file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())


def compile_ahead(names, trees, options):
    """Fill the kernel cache from several processes."""

    def warm(tree, share):
        with Worker(tree, options.device) as worker:
            for name in share:
                worker.time(name, "latred", 0)

    jobs = [(tree, names[k :: options.jobs]) for tree in trees for k in range(options.jobs)]
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(warm, *zip(*jobs, strict=True)))


def row(name, workers, options):
    """Print the case's times and ratios, and return its speed against QUDA, if that is known."""
    rounds = [[w.time(name, "latred", options.seconds) for w in workers] for _ in range(ROUNDS)]
    now, *before = map(statistics.median, zip(*rounds, strict=True))
    others = {form: workers[0].time(name, form, options.seconds) for form in ("copy", "cuBLAS")}
    others["release"] = next(iter(before), None)
    if name in QUDA:
        theirs, ours = float(QUDA[name]["quda_us"]), float(QUDA[name]["release_us"])
        others["QUDA"] = theirs / ours * before[0] if before else theirs * 1e-6
    ratios = [others.get(form) for form in ("release", "QUDA", "cuBLAS", "copy")]
    cells = [f"{time / now:.2f}" if time else "" for time in ratios]
    print(f"| {name} | {1e6 * now:.{4 if now > 1e-4 else 3}g} | {' | '.join(cells)} |", flush=True)
    return others.get("QUDA", 0) / now


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("groups", nargs="+", choices=GROUPS, metavar="GROUP", help=", ".join(GROUPS))
    add("--device", default="cuda")
    add("--only", default="", help="a regular expression for the names of cases")
    add("--release", type=Path, help=f"a folder that holds commit {RELEASE} (default: ask git)")
    add(
        "--alone", action="store_true", help="leave the release out, and take QUDA's times as given"
    )
    add("--seconds", type=float, default=0.02, help="for each round of a case")
    add(
        "--jobs",
        type=int,
        default=min(3, os.cpu_count() // 4),
        help="that compile ahead, for each tree",
    )
    options = parser.parse_args()
    names = {name: 0 for group in options.groups for name in GROUPS[group]}
    names = [name for name in names if re.search(options.only, name)]

    with tempfile.TemporaryDirectory() as folder:
        if not (options.release or options.alone):
            archive = subprocess.check_output(["git", "archive", RELEASE, "latred"], cwd=ROOT)
            subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        trees = [ROOT] if options.alone else [ROOT, options.release or folder]
        if options.jobs:
            compile_ahead(names, trees, options)
        print("| Case | µs | × release | × QUDA | × cuBLAS | × copy |\n|---|---|---|---|---|---|")
        workers = [Worker(tree, options.device) for tree in trees]
        speeds = [speed for name in names if (speed := row(name, workers, options))]
        for worker in workers:
            worker.communicate()
    if speeds:
        print(
            f"\nAgainst QUDA, in {len(speeds)} cases: the worst is {min(speeds):.2f}, the median "
            f"{statistics.median(speeds):.3f}, and {sum(s < 0.98 for s in speeds)} are under 0.98."
        )


if __name__ == "__main__":
    main()
