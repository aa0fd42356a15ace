"""Over ranks, each reads its own share of a gauge file, and all verify the whole."""

from pathlib import Path

import children
import numpy as np
import pytest
from gauge_writers import milc_bytes, nersc_bytes
from lime_writer import ildg_records, lime_bytes, scidac_records
from test_gauge_formats import rough_field

JOB = """
import re, sys
from pathlib import Path
import numpy as np, pytest
from mpi4py import MPI
from latred import qcd

def bytes_read():
    return int(re.search(r"rchar: (\\d+)", Path("/proc/thread-self/io").read_text())[1])

folder, comm = Path(sys.argv[1]), MPI.COMM_WORLD
whole = np.load(folder / "links.npy")
qcd.read_gauge(folder / "milc.intact", "cpu", comm)  # with its imports
for grid in [(1, 2, 2, 1), (2, 2, 1, 1), (1, 4, 1, 1), (1, 1, 1, 4), (1, 1, 2, 2)]:
    for path in sorted(folder.glob("*.intact")):
        before = bytes_read()
        gauge = qcd.read_gauge(path, "cpu", comm, grid)
        share = (bytes_read() - before) / path.stat().st_size
        assert 0.24 < share < 0.27, (path, grid, share)
        assert np.array_equal(gauge.to_numpy(), whole[gauge.lattice.local_slices])
        with pytest.raises(ValueError, match="have the checksum"):
            qcd.read_gauge(path.with_suffix(".altered"), "cpu", comm, grid)
    with pytest.raises(ValueError, match=re.escape("form plaquettes on (4, 4, 4, 8)")):
        qcd.read_gauge(folder / "turned", "cpu", comm, grid)
"""


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/thread-self/io").exists(), reason="needs Linux's counters")
def test_each_rank_reads_its_share_on_any_grid(tmp_path):
    links = rough_field((4, 4, 4, 8)).astype(np.complex64)
    np.save(tmp_path / "links.npy", links)
    files = {
        "milc": milc_bytes(links),
        "nersc": nersc_bytes(links, 64, "LITTLE", FLOATING_POINT="IEEE64"),
        "ildg": lime_bytes(ildg_records(links, 32)),
        "scidac": lime_bytes(scidac_records(links)),
    }
    for name, data in files.items():
        (tmp_path / f"{name}.intact").write_bytes(data)
        altered = data[:-1000] + bytes([data[-1000] ^ 1]) + data[-999:]
        (tmp_path / f"{name}.altered").write_bytes(altered)
    (tmp_path / "turned").write_bytes(milc_bytes(links.reshape(4, 4, 4, 8, 4, 3, 3)))
    job = children.python("-m", "mpi4py", "-c", JOB, tmp_path, ranks=4)
    assert job.returncode == 0, job.stderr
