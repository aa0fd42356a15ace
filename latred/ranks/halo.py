"""The exchange of halos, as a step round a call's launches: the interior is computed meanwhile."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latred.backends import abi, backend
from latred.backends.plan import Plan
from latred.backends.protocol import Around
from latred.geometry import halo
from latred.geometry.domain import Domain
from latred.geometry.halo import Halo, Integers, Parcel, Read
from latred.ranks.exchange import Buffers, Exchange, Parcels
from latred.ranks.transport import transport_of
from latred.storage import devices
from latred.storage.storage import Storage, address_of, dense_plane_stride

_LINE = 128  # bytes, on which each halo starts
_TAGS = 1 << 15  # which every MPI has


class _Need(NamedTuple):
    field: Storage
    halo: Halo
    meaning: object  # which is the same on all ranks
    refs: list[Any]  # the abi.HaloRefs that are to point at it


class _Piece(NamedTuple):
    """The runs of bytes at each sum of a site's offset and a run's, from a field's `address`."""

    rank: int
    field: Storage
    address: str
    sites: Integers
    runs: Integers
    run_bytes: int

    @property
    def nbytes(self) -> int:
        return -(-self.sites.size * self.runs.size * self.run_bytes // 16) * 16


class Halos:
    """The halos of one call. A field that several members share has one."""

    def __init__(self, name: str, comm: Any, in_place: bool = False) -> None:
        self._name, self._comm, self._in_place = name, comm, in_place
        self._needs: dict[object, _Need] = {}
        self._geometries: dict[int, Any] = {}

    def __bool__(self) -> bool:
        return bool(self._needs)

    def need(
        self,
        arg: Any,
        slot: int,
        field: Storage,
        sites: Domain,
        reads: Sequence[Read],
        waits: bool = False,
    ) -> None:
        """The launch with this argument runs on the sites, and reads the field in one slot.

        If it `waits`, it takes all its sites once the halos are there.
        """
        split = halo.split_axes(sites)
        reached = [(axis, r.offset[axis]) for r in reads for axis in range(4) if split[axis]]
        if self._comm is None or field.domain is None or not any(step for _, step in reached):
            return
        sweeps = (abi.NO_SITES, abi.ALL_SITES) if waits else (abi.INTERIOR, abi.BOUNDARY)
        self._geometries[id(arg)] = (geometry := arg.geometry), sweeps
        for axis, step in reached:
            geometry.behind[axis] = max(geometry.behind[axis], -step)
            geometry.ahead[axis] = max(geometry.ahead[axis], step)
        ours, theirs = (d._replace(lattice=d.lattice.local) for d in (field.domain, sites))
        if (key := (field.identity, ours, theirs, tuple(reads))) not in self._needs:
            parts = [(tuple(map(int, r.offset)), sorted(map(int, r.reals))) for r in reads]
            meaning = field.precision, ours.subset, theirs.subset, parts
            self._needs[key] = _Need(field, halo.halo_of(ours, theirs, key[-1], split), meaning, [])
        self._needs[key].refs.append(arg.halos[slot])

    def prepared(self, plan: Plan, scratch: dict[str, Any]) -> Around:
        """Find the buffers their memory, and return what puts the exchange round the launches."""
        name, device, needs = self._name, backend(plan.device), list(self._needs.values())
        transport = transport_of(name, self._comm, plan.device)
        if device.is_capturing():
            raise transport.cannot_capture(name)
        sent = _by_rank(p for n in needs for x in n.halo.sent for p in self._pieces(n.field, x))
        size = sum(_halo_bytes(need) for need in needs)
        buffers = _reserve(
            scratch, f"halos by {transport.name}", plan.device, sum(p.nbytes for p in sent), size
        )
        halos, received, kept = _placed(needs, buffers.halos), [], []
        for need, storage in zip(needs, halos, strict=True):
            received += [p for parcel in need.halo.received for p in self._pieces(storage, parcel)]
            kept.append(table := device.constant(need.halo.table))
            for ref in need.refs:
                ref.field.data, ref.table = storage.address, table.address
                if storage.is_fixed:
                    ref.field.scales = storage.scales_address
                    ref.field.plane_stride = storage.plane_stride
        received = _by_rank(received)
        pack = _mover(plan, scratch, sent, buffers.sent, packs=True)
        sends, receives = _messages(sent, buffers.sent), _in_place(received, buffers.halos)
        unpack = _mover(plan, scratch, [] if receives else received, buffers.received, packs=False)
        receives = receives or _messages(received, buffers.received)
        tag = zlib.crc32(repr([need.meaning for need in needs]).encode()) % _TAGS
        exchange = Exchange(name, tag, pack, sends, receives, unpack, buffers, kept)
        geometries = list(self._geometries.values())
        has_interior = any(sweeps[0] == abi.INTERIOR for _, sweeps in geometries)

        def around(launch: Callable[..., object]) -> Callable[..., None]:
            def sweep(number: int, stream: Sequence[Any]) -> None:
                for geometry, sweeps in geometries:
                    geometry.sweep = sweeps[number]
                launch(*stream)

            def run(*stream: Any) -> None:
                interior = partial(sweep, 0, stream) if has_interior else None
                transport.exchange(exchange, interior, partial(sweep, 1, stream))

            return run

        return around

    def _pieces(self, field: Storage, parcel: Parcel) -> Iterator[_Piece]:
        """A kernel that cannot step through a strided field gets a dense copy of it."""
        rank, reals, sites = parcel.rank, np.array(parcel.reals), parcel.sites
        if field.is_fixed:
            size, chunk = field.array.itemsize, field.array.shape[-1]
            copied = dense_plane_stride(field.sites, field.device)
            planes = field.plane_stride if field.is_dense else copied
            places = (reals // chunk * planes * chunk + reals % chunk) * size
            yield _Piece(rank, field, "address", sites * chunk * size, *_runs(places, size))
            yield _Piece(rank, field, "scales_address", 4 * sites, np.zeros(1, int), 4)
            return
        size = field.dtype.itemsize // field.parts

        def offsets(elements: Integers) -> Any:
            if field.is_dense or not self._in_place:
                return elements * field.dtype.itemsize
            return np.dot(field.array.strides, np.unravel_index(elements, field.shape))

        places = offsets(reals // field.parts) + reals % field.parts * size
        yield _Piece(
            rank, field, "address", offsets(sites * field.site_elements), *_runs(places, size)
        )


def _runs(places: Integers, size: int) -> tuple[Integers, int]:
    """Numbers of so many bytes, as runs of the longest length that fits them all."""
    breaks = np.flatnonzero(np.diff(places) != size) + 1
    length = math.gcd(len(places), *breaks.tolist())
    return places[::length], length * size


def _by_rank(pieces: Any) -> list[_Piece]:
    return sorted(pieces, key=lambda piece: piece.rank)


def _messages(pieces: list[_Piece], buffer: Any) -> Parcels:
    """One for each rank."""
    spans, end = dict[int, tuple[int, int]](), 0
    for piece in pieces:
        spans[piece.rank] = spans.get(piece.rank, (end,))[0], (end := end + piece.nbytes)
    return [(buffer[start:end].view(np.int64), rank) for rank, (start, end) in spans.items()]


def _in_place(pieces: list[_Piece], halos: Any) -> Parcels:
    """If each rank's message is one stretch of a halo as it lies, it needs no unpacking."""
    parcels = []
    for rank, field, address, sites, runs, run_bytes in pieces:
        start = getattr(field, address) - address_of(halos) + int(sites[0] + runs[0])
        is_stretch = runs.size == 1 and (np.diff(sites) == run_bytes).all()
        if not is_stretch or (start | (size := sites.size * run_bytes)) % 16:
            return []
        parcels.append((halos[start : start + size].view(np.int64), rank))
    return parcels if len({rank for _, rank in parcels}) == len(parcels) else []


def _mover(
    plan: Plan, scratch: dict[str, Any], pieces: list[_Piece], buffer: Any, packs: bool
) -> Callable[[], object]:
    """Launches that move the pieces to the buffer, or from it. The plan binds the fields."""
    if not pieces:
        return lambda: None
    device, moves, address = backend(plan.device), Plan(plan.device), address_of(buffer)
    lists = [offsets for piece in pieces for offsets in (piece.sites, piece.runs)]
    table = device.constant(np.concatenate([np.zeros(1, np.int64), *lists]))
    listed = table.address + 8
    for first in range(0, len(pieces), abi.MAX_HALO_MOVES):
        arg = abi.HaloArg(packs=packs)
        arg.memory = table
        for move, piece in zip(arg.moves, pieces[first:], strict=False):
            sites, runs, field = piece.sites, piece.runs, piece.field
            base = getattr(field, piece.address)
            move.sites, move.runs, move.buffer = listed, listed + sites.nbytes, address
            move.site_count, move.run_count, move.run_bytes = sites.size, runs.size, piece.run_bytes
            move.word_bytes = math.gcd(
                16, base, piece.run_bytes, *map(np.gcd.reduce, (sites, runs))
            )
            if packs:
                plan.point_at(move, "field", field, piece.address)
            else:
                move.field = base
            arg.count += 1
            listed, address = listed + sites.nbytes + runs.nbytes, address + piece.nbytes
        moves.launches.append(device.halo_moves(arg))
    return device.runner(moves, scratch, None)


def _halo_bytes(need: _Need) -> int:
    """Room for it as a field, or in a message, each of whose pieces is padded."""
    site_bytes = need.field.nbytes // need.field.sites
    return -(-need.halo.size * site_bytes // _LINE) * _LINE + _LINE * (2 + len(need.halo.received))


def _placed(needs: list[_Need], memory: Any) -> Iterator[Storage]:
    """Each halo as a field in that memory, in the format of the field that it extends."""
    start = 0
    for need in needs:
        field, size = need.field, need.halo.size
        room, start = memory[start:], start + _halo_bytes(need)
        shape, scales = (size, *(field.site_shape or ())), None
        stored = (field.array.shape[0], size, field.array.shape[-1]) if field.is_fixed else shape
        dtype = field.array.dtype if field.is_fixed else field.dtype
        with devices.current(field.device):
            array = room[: math.prod(stored) * dtype.itemsize].view(dtype).reshape(stored)
            if field.is_fixed:
                scales = room[-(-array.nbytes // _LINE) * _LINE :][: 4 * size].view(np.float32)
        yield Storage(array, field.device, shape, field.dtype, scales, field.site_shape)


def _reserve(
    scratch: dict[str, Any], use: str, device: str, sent_bytes: int, halo_bytes: int
) -> Buffers:
    old: Buffers | None = scratch.get(key := f"{use} on {device}")
    if old and old.sent.size >= sent_bytes and old.halos.size >= halo_bytes:
        return old
    if old:
        sent_bytes, halo_bytes = max(sent_bytes, old.sent.size), max(halo_bytes, old.halos.size)
    sizes = sent_bytes, halo_bytes, halo_bytes
    scratch[key] = new = Buffers(*(devices.zeros((size,), np.uint8, device) for size in sizes))
    return new
