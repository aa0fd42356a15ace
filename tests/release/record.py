"""Write stored/ from release 0.1.0, commit 75db282. No later commit may be recorded in its place.

git worktree add /some/folder 75db282
cd /some/folder && PYTHONPATH=. python /this/folder/record.py /path/to/weak_field.lime
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import workloads

from latred import tuning

STORED = Path(__file__).with_name("stored")


def write(name, entries):
    rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (STORED / name).write_text("{\n" + ",\n".join(rows) + "\n}\n", "utf-8")


def main(gauge_file):
    hashes = {name: workloads.digest(work("cpu")) for name, work in workloads.WORKLOADS.items()}
    write("hashes.json", hashes)
    solves = {"default": (), "weak_field.lime": (gauge_file,)}
    write("fingerprints.json", {name: workloads.fingerprint(*a) for name, a in solves.items()})
    write("signatures.json", workloads.signatures())
    (STORED / "objects.pickle").write_bytes(pickle.dumps(workloads.stored_objects()))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LATRED_CACHE_DIR"] = folder
        with tuning.enabled():
            workloads.tuned_calls()
        shutil.copy(Path(folder, "tune-v1.json"), STORED)


if __name__ == "__main__":
    main(*sys.argv[1:])
