"""Each member of a batch is solved as `cg` alone would solve it."""

import numpy as np
import pytest
from common import bits, counting, host
from numpy.testing import assert_allclose
from scipy import sparse

from latred import Lattice, SpinorField, blas, qcd, solvers
from latred.engine.prepared import PreparedCall

LATTICE = Lattice((4, 2, 2, 4))
CHAIN = sparse.diags_array([-1.0, np.linspace(2, 9, 50), -1.0], offsets=[-1, 0, 1], shape=(50, 50))


def outcome(result):
    x = result.x.to_numpy() if hasattr(result.x, "to_numpy") else result.x
    return result.status, result.iterations, bits(result.residual), bits(x)


@pytest.mark.slow_except("double")
@pytest.mark.parametrize("precision", ["double", "half"])
def test_members_end_apart_with_the_bits_of_cg(device, precision):
    D = qcd.Wilson(qcd.weak_field(LATTICE, 7, device=device), 0.3)
    bs = [SpinorField.random(LATTICE, seed, precision, device) for seed in range(3)]
    bs += [bs[0].zeros_like(), next(qcd.point_sources(LATTICE, device)).to(precision)]
    blas.ax(1e-3, bs[1])
    options, lengths = {"rtol": 1e-9 if precision == "double" else 1e-2, "atol": 1e-5}, []

    @solvers.in_any_precision
    def A(outs, xs):
        lengths.append(len(xs))
        D.normal(outs, xs)

    results = solvers.batch_cg(A, bs, **options)

    alone = [solvers.cg(D.normal, b, **options) for b in bs]
    assert list(map(outcome, results)) == list(map(outcome, alone))
    assert all(result.converged for result in results)
    assert max(lengths) == 4
    assert sum(lengths) <= sum(result.iterations for result in results) + 20


def test_matrices_guesses_and_callbacks(xp):
    bs, guesses = map(list, xp.asarray(np.random.default_rng(0).normal(size=(2, 3, 50))))
    M, heard, alone = sparse.diags_array(1 / CHAIN.diagonal()), [], []

    results = solvers.batch_cg(CHAIN, bs, guesses, M=M, callback=lambda *call: heard.append(call))

    for result, b, x0 in zip(results, bs, guesses, strict=True):
        assert_allclose(host(result.x), np.linalg.solve(CHAIN.toarray(), host(b)), atol=1e-9)
        alone.clear()
        expected = solvers.cg(CHAIN, b, x0, M=M, callback=lambda *call: alone.append(call))
        assert outcome(result) == outcome(expected)
    assert [call[1:] for call in heard if call[0] == 2] == alone


def test_a_member_that_fails_leaves_the_others_alone(xp):
    matrix = np.diag([1.0, 2, 3, -1])
    bs = list(xp.asarray([[0, 0, 0, 1], [1, 1, 1, 0], [np.nan, 0, 0, 0], [1, 1, 0, 0]]))
    results = solvers.batch_cg(matrix, bs, maxiter=2)
    assert [result.status for result in results] == ["breakdown", "maxiter", "nan", "converged"]
    assert list(map(outcome, results)) == [outcome(solvers.cg(matrix, b, maxiter=2)) for b in bs]
    assert solvers.batch_cg(matrix, bs[:1])[0].status == "breakdown"


def test_no_sources_give_no_results():
    assert solvers.batch_cg(CHAIN, []) == []


def test_bad_arguments_are_named():
    def for_cg(out, x):
        out[:] = np.arange(1, 51) * x

    b = np.ones(50)
    for error, words, call in [
        (TypeError, "ndarray. Pass A, then a list", lambda: solvers.batch_cg(CHAIN, b)),
        (ValueError, "1 guesses for 2", lambda: solvers.batch_cg(CHAIN, [b, b], [b])),
        (ValueError, r"bs\[1\] is unlike", lambda: solvers.batch_cg(CHAIN, [b, b + 0j])),
        (TypeError, "unchanged", lambda: solvers.batch_cg(lambda outs, xs: xs, [b])),
        (TypeError, "Pass A, then", lambda: solvers.batch_cg([b], print)),
        (TypeError, "replaced its outputs", lambda: solvers.batch_cg(for_cg, [b, b])),
        (TypeError, "two lists", lambda: solvers.batch_cg(lambda out, x: x / 2, [b, b])),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_a_shrinking_batch_prepares_few_calls():
    matrix = np.diag(np.arange(1.0, 41))
    sources = [1.0 * (np.arange(40) <= k % 40) for k in range(200)]
    with counting(PreparedCall, "__init__") as prepared:
        results = solvers.batch_cg(matrix, sources)
    assert len({result.iterations for result in results}) > 25
    assert sum(len(call.args[3]) for call in prepared.call_args_list) < 25 * len(sources)
    for b, result in zip(sources[::37], results[::37], strict=True):
        assert np.array_equal(result.x, solvers.cg(matrix, b).x)


def test_unlike_sources_are_told_apart():
    with pytest.raises(ValueError, match=r"complex128.* against .*float64"):
        solvers.batch_cg(np.eye(2), [np.ones(2), np.ones(2, complex)])
