"""Write stored/COMMIT/ by running that release. No later commit may be recorded in its place.

git worktree add /some/folder COMMIT
PYTHONPATH=/some/folder python record.py COMMIT /folder/of/weak_field.lime
"""

import importlib
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

from workloads_75db282 import digest, fingerprint, signatures

import latred


def main(commit, gauge_folder):
    release = importlib.import_module(f"workloads_{commit}")
    stored = Path(__file__).with_name("stored") / commit
    stored.mkdir()

    def write(name, entries):
        rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        (stored / name).write_text("{\n" + ",\n".join(rows) + "\n}\n", "utf-8")

    write("hashes.json", {name: digest(work("cpu")) for name, work in release.WORKLOADS.items()})
    solves = {name: fingerprint(*a, folder=gauge_folder) for name, a in release.SOLVES.items()}
    write("fingerprints.json", solves)
    write("signatures.json", signatures(release.MODULES))
    (stored / "objects.pickle").write_bytes(pickle.dumps(release.stored_objects()))
    if hasattr(release, "saved_things"):
        latred.save(stored / "things.h5", release.saved_things())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LATRED_CACHE_DIR"] = folder
        with latred.tuning.enabled():
            release.tuned_calls()
        shutil.copy(Path(folder, "tune-v1.json"), stored)


if __name__ == "__main__":
    main(*sys.argv[1:])
