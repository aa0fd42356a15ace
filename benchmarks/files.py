"""Saving and loading 1 GB, beside NumPy, in the folder for temporary files."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import latred
from benchmarks.harness import ON_GPU, family, installed, wilson_setting


@family(["`save`", "`load`"] * (not ON_GPU and bool(installed("h5py"))), runners=["NumPy"])
def track_files(case, _):
    (x,) = wilson_setting("48⁴ double").fields(1)
    times = {}
    for runner, name, library, data in (
        ("latred", "x.h5", latred, x),
        ("NumPy", "x.npy", np, x.data),
    ):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            save, remove = partial(library.save, path, data), partial(path.unlink, missing_ok=True)
            steps = (save, remove) if case == "`save`" else (partial(library.load, path), "pass")
            save()
            times[runner] = min(timeit.repeat(*steps, number=1, repeat=3))
    return times
