"""Saved fields and gauge files, read on any grid."""

import itertools

import numpy as np
import pytest
from gauge_writers import milc_bytes, nersc_bytes
from lime_writer import ildg_records, lime_bytes

import latred
from checks.job import check
from latred import (
    qcd,
)


@check
def files_load_on_any_grid(job):
    def things(lattice):
        kinds = [{}, {"precision": "half", "subset": "odd", "ls": 2}]
        return {"x": [job.random(lattice, 1, **kind) for kind in kinds]}

    path, rows = job.folder / "fields.h5", np.arange(33.0).reshape(11, 3)
    extras = {"rows": job.share(rows), "array": None if job.rank else rows}
    latred.save(path, things(job.lattices[-1]) | extras)
    for lattice in job.lattices:
        found = latred.load(path, job.comm, lattice.grid, job.device)
        for part, whole in zip(found["x"], things(job.whole)["x"], strict=True):
            job.equal(part.lattice == lattice, True)
            job.is_part_of(part, whole)
    job.equal(found["array"], rows)
    job.equal(latred.reduce(found["rows"], "argmax", axis=0), 10)
    job.equal(latred.load(path, device="cpu")["rows"].data, rows)

    with pytest.raises(FileNotFoundError):
        latred.save(job.folder / "absent" / "fields.h5", found)
    with pytest.raises(ValueError, match="differ in names"):
        latred.save(path, {str(job.rank): found["rows"]})
    own = job.folder / f"{job.rank}.h5"
    for call in (lambda: latred.save(own, found), lambda: latred.load(own, job.comm)):
        with pytest.raises(ValueError, match="name different files"):
            call()
    assert not own.exists()
    if job.rank == 0:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    with pytest.raises(ValueError, match="fails its checksum"):
        latred.load(path, job.comm, device=job.device)


@check
def each_rank_reads_its_part_of_a_gauge_file(job):
    whole = qcd.weak_field(job.whole, 3, device=job.device)
    intact, corrupt = job.folder / "intact.lime", job.folder / "corrupt.lime"
    others = {job.folder / "nersc": whole, job.folder / "milc": whole.to("single").to("double")}
    if job.rank == 0:
        for path, write in zip(others, (nersc_bytes, milc_bytes), strict=True):
            path.write_bytes(write(whole.to_numpy()))
        data = lime_bytes(ildg_records(whole.to_numpy()))
        intact.write_bytes(data)
        corrupt.write_bytes(data[:-1000] + bytes([data[-1000] ^ 1]) + data[-999:])
    job.comm.Barrier()
    for lattice in job.lattices:
        job.is_part_of(qcd.read_ildg(intact, job.device, job.comm, lattice.grid), whole)
        for path in others:
            job.is_part_of(qcd.read_gauge(path, job.device, job.comm, lattice.grid), others[path])
    with pytest.raises(ValueError, match="checksum"):
        qcd.read_ildg(corrupt, job.device, job.comm)
    with pytest.raises(FileNotFoundError, match="missing" if job.rank == 1 else "on rank 1"):
        qcd.read_ildg(job.folder / "missing" if job.rank == 1 else intact, job.device, job.comm)


@check
def gauge_files_are_written_from_any_grid(job):
    whole, path = qcd.weak_field(job.whole, 1, job.device), job.folder / "written"
    for lattice, format in zip(job.lattices, itertools.cycle(["ildg", "nersc"])):
        qcd.write_gauge(path, part := qcd.weak_field(lattice, 1, job.device), format)
        job.same_bits(qcd.read_gauge(path).to_numpy(), whole.to_numpy())
    with pytest.raises(ValueError, match="one rank's share"):
        qcd.write_gauge(path, part.local)
    with pytest.raises(ValueError, match="differ in format"):
        qcd.write_gauge(path, part, "nersc" if job.rank else "ildg")
