"""Fusions on sites of every size, beside a copy and the peers that are installed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import latred
from benchmarks.bodies import assorted, sites, stencils
from benchmarks.harness import (
    DEVICE,
    ON_GPU,
    PLAIN,
    dims_of,
    family,
    installed,
    random_fields,
    settings_of,
    timed,
)
from benchmarks.peers import sites as peers
from latred.storage.devices import library

SPINOR, LINKS, PROPAGATOR = (4, 3), (4, 3, 3), (4, 4, 3, 3)
LATTICE = "24⁴" if ON_GPU else "8⁴"
PRODUCT = stencils.matrix_product.__wrapped__


class Body(NamedTuple):
    function: Callable
    sites: list  # the shape of each field's
    setting: str = f"{LATTICE} double"
    real: bool = False
    fma: bool = False
    order: str = "even-odd"

    def call(self):
        fields = random_fields(self.setting, *self.sites, order=self.order, real=self.real)
        return partial(latred.fused(self.function, fma=self.fma), *fields)


def labelled(bodies):
    return {f"{name}, {body.setting}": body for name, body in bodies}


def moved(call):
    return call.func.bytes(*call.args)


_SPIN_AND_COLOUR = {
    "⟨x,γ₅y⟩": (sites.g5_dot, [SPINOR] * 2),
    "y += aγ₅x": (sites.add_g5, [SPINOR] * 2, 0.5),
    "A site-wise inner product": (sites.site_dot, [SPINOR, SPINOR, ()]),
    "16 spin pairs": (sites.spin_pairs, [SPINOR] * 2),
    "tr(Γ S Γ′ S†)": (sites.meson, [PROPAGATOR]),
}


@family(
    _SPIN_AND_COLOUR,
    settings_of(["32³×64" if ON_GPU else "16⁴"]),
    ["copy", *["NumPy"] * (not ON_GPU)],
)
def track_spin_and_colour(case, setting):
    fusion, shapes, *numbers = _SPIN_AND_COLOUR[case]
    call = partial(fusion, *numbers, *random_fields(setting, *shapes))
    numpy = {} if ON_GPU else {"NumPy": peers.numpy_forms(fusion, *call.args)}
    return timed({"latred": [call]} | numpy, moved(call))


def large_sites():
    for n in 48, 64:
        shapes = [n, (9, n, n), n]
        for lattice in ("4⁴", "8⁴", "12⁴") if ON_GPU else ["4⁴"]:
            body = Body(sites.coarse, shapes, f"{lattice} single", fma=True)
            yield f"A coarse operator of nine {n}×{n} matrices", body
    yield "The last with ⟨x, out⟩", body._replace(function=sites.coarse_and_dot)
    yield "A 12×12 product", Body(PRODUCT, [(12, 12)] * 3, fma=True)
    yield "Two 6×6 inverses", Body(sites.inverse, [(2, 6, 6)] * 2)
    yield "A nucleon", Body(stencils.nucleon.__wrapped__, [PROPAGATOR])
    shapes = [(4, 3, 12), LINKS, (4, 3, 12)]
    yield "A link times a shifted propagator", Body(sites.moved_propagator, shapes)


_LARGE = labelled(large_sites())


@family(_LARGE, runners=["copy", "PyTorch"])
def track_large_sites(case, _):
    function, call = _LARGE[case].function, _LARGE[case].call()
    forms = {"latred": [call]}
    if installed("torch") and function not in (sites.coarse_and_dot, sites.moved_propagator):
        forms["PyTorch"] = peers.torch_forms(function, *call.args)
    return timed(forms, moved(call), queued=True)


def laplacian_on(axes):
    def body(out, x):
        out[...] = sites.laplacian(x, axes)

    return body


@family(
    [
        f"{name} in {precision}, {order}"
        for name in ("A Laplacian", "A φ⁴ action")
        for precision in PLAIN
        for order in ("lexicographic", "even-odd")
    ],
    ["64⁴", "256³", "4096²"] if ON_GPU else ["32³", "256³"],
    ["copy", "JAX", *["A C loop"] * (not ON_GPU)],
)
def track_real_scalars(case, lattice):
    (*_, precision, order), axes = case.replace(",", "").split(), len(dims_of(lattice))
    how = {"setting": f"{lattice} {precision}", "real": True, "order": order}
    if is_summed := "action" in case:
        call = Body(lambda x: latred.sum(sites.action_density(x, axes)), [()], **how).call()
    else:
        call = Body(laplacian_on(axes), [()] * 2, **how).call()
    forms, density = {"latred": [call]}, sites.action_density if is_summed else sites.laplacian
    if order == "lexicographic" and installed("jax"):
        forms["JAX"] = peers.jax_forms(density, is_summed, call.args[-1])
    if case == "A Laplacian in double, lexicographic" and not ON_GPU:
        forms["A C loop"] = peers.c_forms(*call.args)
    return timed(forms, moved(call), queued=True)


def assorted_bodies():
    real = partial(Body, real=True)
    odd = real(laplacian_on(4), [()] * 2, "63×65×61×67 single", order="lexicographic")
    yield "A Laplacian with odd extents", odd
    yield "A Laplacian of three reals", real(laplacian_on(4), [3] * 2, "48⁴ double")
    yield "A 7×7 product", Body(PRODUCT, [(7, 7)] * 3, "30×25³ single", fma=True)
    yield "An XY model's energy", real(assorted.xy_energy, [()], "256³ double")
    yield "A Gray–Scott step", real(assorted.gray_scott, [()] * 4, "4096² single")
    yield "Precessing spins", real(assorted.precession, [3, 3], "200³ double")
    yield "The action of compact QED", real(assorted.compact_qed, [4], "48⁴ single")
    yield "A lattice Boltzmann step", real(assorted.lattice_boltzmann, [19, 19], "160³ single")
    yield "SU(2) staples", Body(assorted.su2_staples, [(4, 2, 2)] * 2, "32⁴ double")
    yield "A network of two layers", real(assorted.network, [64, 64], "1024² single")
    yield "`expm` of SU(6) links", Body(assorted.su6_drift, [(4, 6, 6)] * 2, "16⁴ double")
    yield "Two 6×6 solves", Body(assorted.clover_solve, [(2, 6), (2, 6, 6), (2, 6)])
    yield "A pion's density", Body(assorted.pion_density, [(), (12, 12)])
    yield "Smearing 64 vectors", Body(assorted.smear_many, [(64, 3), LINKS, (64, 3)], "24⁴ single")
    yield "A rank-one update", Body(assorted.rank_one_update, [(64, 64), 64, 64], "10⁴ single")
    yield "A 100×100 block", Body(assorted.dense_block, [100, (100, 100), 100], "8⁴ double")


_ASSORTED = labelled(assorted_bodies()) if ON_GPU else {}


def peak_flops(precision):
    """With fused multiply-adds, on a GPU that has half as many units for double as for single."""
    facts = library(DEVICE).cuda.Device().attributes
    per_cycle = 256 if precision == "single" else 128
    return facts["MultiProcessorCount"] * facts["ClockRate"] * 1e3 * per_cycle


@family(_ASSORTED, runners=["floor"])
def track_assorted(case, _):
    """A floor is the larger of a call's bytes at a copy's rate, and its flops at the GPU's."""
    call = _ASSORTED[case].call()
    times = timed({"latred": [call]}, moved(call), queued=True)
    arithmetic = call.func.flops(*call.args) / peak_flops(call.args[0].precision)
    return times | {"floor": max(times["copy"], arithmetic)}


_INSIDE = Body(assorted.sign_inside, [LINKS] * 2)
_THREE_LINKS = Body(assorted.three_link_hop, [3, LINKS, 3])
_TWINS = {
    "A force with its sign outside": (_INSIDE._replace(function=assorted.sign_outside), _INSIDE),
    "Two stores in place of one": (
        Body(assorted.two_stores, [LINKS] * 3),
        Body(assorted.stacked_stores, [(4, 2, 3, 3), LINKS]),
    ),
    "A force with fma=True": (_INSIDE._replace(fma=True), _INSIDE),
    "A three-link hop with fma=True": (_THREE_LINKS._replace(fma=True), _THREE_LINKS),
}


@family(_TWINS, runners=["its twin"])
def track_twins(case, _):
    """How a body is written should not change its speed."""
    ours, twin = (body.call() for body in _TWINS[case])
    return timed({"latred": [ours], "its twin": [twin]}, queued=True)
