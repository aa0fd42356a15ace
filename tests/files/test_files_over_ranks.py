"""A save over ranks keeps what every rank has, or is refused."""

import children
import pytest

pytest.importorskip("h5py")

JOB = """
import sys
from pathlib import Path
import numpy as np, pytest
from mpi4py import MPI
import latred

comm, folder = MPI.COMM_WORLD, Path(sys.argv[1])
rank, path = comm.rank, folder / "a.h5"
x = latred.as_field(np.arange(3.0) + 3 * rank, comm)

padded = np.full(48, rank, np.uint8).view(np.dtype([("k", "i1"), ("v", "f8")], align=True))
padded["k"], padded["v"] = 1, 2
same = {"a": np.array([np.nan]), "n": 2**100, "s": "β", "p": padded, "g": np.ones(2, "G")}
same |= {"x": x, "f": latred.as_field(np.ones(2)), "gathered": comm.gather({"rank": rank})}
same |= {} if rank else {"log": {"steps": [1, 2]}}
latred.save(path, dict(reversed(same.items())) if rank else same)
found = latred.load(path, device="cpu")
assert found["x"].data.tolist() == [0, 1, 2, 3, 4, 5] and found["n"] == 2**100
assert found["gathered"] == [{"rank": 0}, {"rank": 1}] and found["log"] == {"steps": [1, 2]}

before, late = path.read_bytes(), np.zeros(1 << 20)
late[-1] = rank
values = [np.array([rank]), late, rank, 2**100 + rank, "a" * rank, np.array([str(rank)]), x.local]
values += [np.zeros(rank), np.zeros(2, ["i8", "f8"][rank]), [{"deep": [0.0, -0.0][rank]}]]
for mine in values:
    with pytest.raises(ValueError, match="/mine.* differs between the ranks"):
        latred.save(path, {"x": x, "mine": mine})
for mine in ([0] * rank, [0] * (1 - rank), {str(rank): 0}, [0, "0"][rank], [x, x.local][rank],
             [x, None][rank], [[x], None][rank], [{"y": x}, {}][rank]):
    with pytest.raises(ValueError, match="differ in names, kinds or sizes, at /mine"):
        latred.save(path, {"x": x, "mine": mine})
with pytest.raises(TypeError, match="/mine is a NoneType"):
    latred.save(path, {"x": x, "mine": [None, 1][rank]})
assert path.read_bytes() == before and list(folder.iterdir()) == [path]
comm.Barrier()

for turn in range(4):
    if turn % 2 == rank:
        latred.save(path, {"turn": turn})
    comm.Barrier()
    assert latred.load(path)["turn"] == turn
    comm.Barrier()
latred.save(folder / f"{rank}.h5", x.local)
comm.Barrier()
assert sorted(file.name for file in folder.iterdir()) == ["0.h5", "1.h5", "a.h5"]
"""


@pytest.mark.slow
def test_what_differs_between_ranks_is_refused(tmp_path):
    job = children.python("-m", "mpi4py", "-c", JOB, tmp_path, ranks=2)
    assert job.returncode == 0, job.stderr
