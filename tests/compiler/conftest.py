import pytest

from latred.backends import backend, binaries


@pytest.fixture(autouse=True)
def _no_compiler(monkeypatch):
    """A kernel that an earlier test has loaded is refused too."""

    def refuse(*_, **__):
        pytest.fail("the tests of the compiler's levels may not compile a kernel")

    monkeypatch.setattr(binaries, "load", refuse)
    monkeypatch.setattr(type(backend("cpu")), "load", refuse)
