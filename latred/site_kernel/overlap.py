"""A site kernel over ranks: its interior is computed while its halos travel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from latred.engine.completion import Run
from latred.engine.delivery import Delivery
from latred.geometry.domain import Domain
from latred.ranks import halo
from latred.ranks.channel import channel_of, freed
from latred.storage.foreign import storage_of
from latred.storage.storage import Storage

_INTERIOR, _BOUNDARY = 1, 2


class _Need(NamedTuple):
    place: tuple[int, int]  # of the field among the arguments, and in a batch
    faces: tuple[halo.Face, ...]
    refs: list[Any]


class Halos(Delivery):
    """The halos of one call. A field that several members share has one."""

    def __init__(self, name: str, comm: Any) -> None:
        super().__init__()
        self._name, self._comm, self.nbytes = name, comm, 0
        self._needs: dict[object, _Need] = {}
        self._faces: dict[Domain, tuple[halo.Face, ...]] = {}
        self._args: Sequence[Any] = ()

    def need(
        self, arg: Any, slot: int, place: tuple[int, int], field: Storage, sites: Domain
    ) -> None:
        if (domain := field.domain) is None or max(domain.lattice.grid) == 1:
            return
        if domain.ls != sites.ls:
            raise ValueError(
                f"{self._name}: over ranks, a stencil needs the output's fifth dimension."
            )
        if domain not in self._faces:
            self._faces[domain] = halo.faces(domain)
            self.nbytes += sum(face.sent.nbytes for face in self._faces[domain])
        need = self._needs.setdefault(
            (field.identity, domain), _Need(place, self._faces[domain], [])
        )
        need.refs.append(arg.halos[slot])
        for face in need.faces:
            arg.geometry.face_start[face.number] = face.start

    def delivery(self, args: Sequence[Any]) -> Delivery:
        self._args = args
        return self if self._needs else Delivery()

    def around(self, load: Any, launch: Callable[[], object]) -> Run:
        channel = channel_of(self._name, self._comm)

        def sweep(sites: int) -> None:
            for arg in self._args:
                arg.sweep = sites
            launch()

        def run(args: Sequence[Any], out: Any) -> None:
            if channel.is_freed:
                raise freed(self._name)
            _held = load and load(args)
            halos = [_send(need, args, channel.private) for need in self._needs.values()]
            channel.progress()  # on a GPU, the kernels of started reductions have now ended
            try:
                sweep(_INTERIOR)
            finally:  # even Ctrl-C must not leave a field half written
                for travelling in halos:
                    channel.wait_for(travelling.requests)
                    travelling.arrived()
                sweep(_BOUNDARY)

        return run


def _send(need: _Need, args: Sequence[Any], comm: Any) -> halo.Halo:
    position, member = need.place
    field = args[position]
    field = field[member] if isinstance(field, list | tuple) else field
    travelling = halo.Halo(storage_of(field, ""), need.faces, comm)
    for ref in need.refs:
        ref.data = (received := travelling.storage).address
        if received.is_fixed:
            ref.scales, ref.plane_stride = received.scales_address, received.plane_stride
    return travelling
