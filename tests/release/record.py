"""Write stored/COMMIT/ by running that release. No later commit may be recorded in its place.

git worktree add /some/folder COMMIT
PYTHONPATH=/some/folder python record.py COMMIT /folder/of/weak_field.lime

Then edit signatures.json to hold only what that release's manual shows. Delete any other name, and
put null for parameters that it does not show. If it shows a member but not the name of its class,
start from one of the `roots` in test_released.py.
"""

import importlib
import inspect
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

from workloads_75db282 import digest, fingerprint, parameters

import latred


def public_names(release):
    for module in release.MODULES:
        unlisted = getattr(release, "FUNCTIONS", ()) if module is latred else ()
        for name in (*module.__all__, *unlisted):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, thing
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                if _is_ours(thing, member) and not member.startswith("_"):
                    yield f"{path}.{member}", value


def _is_ours(cls, member):
    return any(member in vars(base) for base in cls.__mro__ if base.__module__.startswith("latred"))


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
    write("signatures.json", {path: parameters(x) for path, x in public_names(release)})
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
