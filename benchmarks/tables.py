"""Turn asv's results into the manual's tables: python -m benchmarks.tables [MACHINE …]

A page asks for a table with two comments, between which it is written:

    <!-- table MACHINE FAMILY [--list | --range] [--against RUNNER …] [--only PATTERN] -->
    <!-- end -->

By default a table has a row for each case and a column for each setting. With --list it has a
column for each runner, and with --range the worst, median and best speed in each setting. Each of
latred's times is followed by its speed against those runners, where "peers" is the fastest other.
--only keeps the rows that match. "commit" in place of a family names the measured commit.

A machine that no page names has its tables printed.
"""

import argparse
import ast
import csv
import itertools
import json
import math
import re
import shlex
import statistics
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = "README.md", "docs/performance.md"
MARKED = re.compile(r"(<!-- table (\S+) (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)

_YARDSTICKS = {"copy": "share of a copy", "floor": "share of its floor"}
_SCALES = {  # each unit, and the least of latred's figures from which a table takes it
    "seconds": [("s", 1, 0.1), ("ms", 1e-3, 3e-3), ("µs", 1e-6, 0)],
    "bytes": [("kB", 1e3, 0)],
}

_REQUEST = argparse.ArgumentParser()
_REQUEST.add_argument("family")
_REQUEST.add_argument("--list", action="store_true")
_REQUEST.add_argument("--range", action="store_true")
_REQUEST.add_argument("--against", nargs="+", default=[])
_REQUEST.add_argument("--only", default="")


class Run:
    """A machine's results for the latest commit that it measured, so that no table is older."""

    def __init__(self, folder):
        runs = [json.loads(path.read_bytes()) for path in folder.glob("*-*.json")]
        if not runs:
            raise LookupError(f"{folder} has no results. Start with `asv run`.")
        run = max(runs, key=lambda run: run["date"])
        self.machine, self.commit = folder.name, run["commit_hash"][:7]
        self.families = {
            family: dict(zip(run["result_columns"], entry, strict=False))
            for family, entry in run["results"].items()
        }

    def figures(self, family, pattern):
        """For each case and setting that match, what each runner measured."""
        fault = LookupError(f"{family} failed or did not run on {self.machine} at {self.commit}.")
        result, found = self.families.get(family, {}), {}
        if not result.get("result"):
            raise fault
        keys = itertools.product(*(map(ast.literal_eval, texts) for texts in result["params"]))
        for (_, case, setting, runner), value in zip(keys, result["result"], strict=True):
            if re.search(pattern, f"{case}, {setting}"):
                if value is None:
                    raise fault
                if not math.isnan(value):
                    found.setdefault((case, setting), {})[runner] = value
        return found


def with_quda(figures, family):
    """QUDA's times in µs were taken once, on an H100, and mean nothing beside another GPU's."""
    with Path(__file__).with_name("quda_h100.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            name, key = row.pop("family"), (row.pop("case"), row.pop("setting"))
            if name == family and key in figures:
                figures[key] |= {runner: 1e-6 * float(x) for runner, x in row.items() if x}
    return figures


def is_peer(runner):
    return not runner.startswith("latred") and runner not in _YARDSTICKS


def speed(times, runner, against):
    others = [
        x for name, x in times.items() if name == against or (against == "peers" and is_peer(name))
    ]
    return min(others) / times[runner] if others else None


def meaning(against):
    other = "the fastest peer" if against == "peers" else against
    return _YARDSTICKS.get(against, f"speed against {other}")


def number(value):
    """With three digits at least."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value))) if value else 0}f}"


def ratio(value):
    return "–" if value is None else f"{value:.2f}" if value < 10 else number(value)


def rows_of_times(figures, request, unit):
    smallest = min(times["latred"] for times in figures.values())
    label, scale = next(x[:2] for x in _SCALES[unit] if smallest >= x[2])

    def cell(times, runner):
        if runner not in times:
            return ""
        speeds = [speed(times, runner, other) for other in request.against if not is_peer(runner)]
        brackets = f" ({', '.join(map(ratio, speeds))})" if any(speeds) else ""
        return number(times[runner] / scale) + brackets

    corner = label + f" ({', '.join(map(meaning, request.against))})" * bool(request.against)
    if request.list:
        runners = {x: 0 for times in figures.values() for x in times if x not in _YARDSTICKS}
        yield [corner, *runners]
        for key, times in figures.items():
            yield [", ".join(filter(None, key)), *(cell(times, runner) for runner in runners)]
    else:
        cases, settings = map(dict.fromkeys, zip(*figures, strict=True))
        yield [corner, *settings]
        for case in cases:
            yield [case, *(cell(figures.get((case, x), {}), "latred") for x in settings)]


def rows_of_ranges(figures, against):
    speeds = {key: speed(times, "latred", against) for key, times in figures.items()}
    yield [
        meaning(against).capitalize(),
        "Cases",
        "Worst",
        "Median",
        "Best",
        "The worst case",
    ]
    for setting in dict.fromkeys(setting for _, setting in speeds):
        found = {key[0]: x for key, x in speeds.items() if key[1] == setting and x}
        spread = (ratio(f(found.values())) for f in (min, statistics.median, max))
        yield [setting, str(len(found)), *spread, min(found, key=found.get)]


def table(run, words):
    request = _REQUEST.parse_args(shlex.split(words))
    if request.family == "commit":
        return f"The {run.machine} measured commit {run.commit}."
    figures = run.figures(request.family, request.only)
    if "QUDA" in request.against:
        figures = with_quda(figures, request.family)
    unit = "bytes" if request.family.endswith("memory") else "seconds"
    if request.range:
        header, *rows = rows_of_ranges(figures, *request.against)
    else:
        header, *rows = rows_of_times(figures, request, unit)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def filled(text, runs):
    """The page, with the tables of these machines written anew."""

    def fill(match):
        opening, machine, words, end = match.groups()
        return f"{opening}\n{table(runs[machine], words)}\n\n{end}" if machine in runs else match[0]

    return MARKED.sub(fill, text)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "machines", nargs="*", help="by asv's names (default: all that have results)"
    )
    parser.add_argument(
        "--results", type=Path, default=ROOT / ".asv" / "results", help="asv's folder"
    )
    options = parser.parse_args()
    machines = options.machines or [x.parent.name for x in options.results.glob("*/machine.json")]
    texts = {page: (ROOT / page).read_text("utf-8") for page in PAGES}
    named = {match[2] for text in texts.values() for match in MARKED.finditer(text)}
    try:
        runs = {machine: Run(options.results / machine) for machine in machines or [""]}
        texts = {page: filled(text, runs) for page, text in texts.items()}
        for run in (run for run in runs.values() if run.machine not in named):
            for family in run.families:
                print(f"{family} on {run.machine}\n")
                print(table(run, f"{family} --list --against peers"), end="\n\n")
    except LookupError as error:
        sys.exit(str(error))
    for page, text in texts.items():
        (ROOT / page).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
