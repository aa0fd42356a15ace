"""The manual's table of operations stays in step with the code."""

from pathlib import Path

from blas_reference import CONTRACTS

from latred import blas

MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"


def row_of(contract):
    operation = getattr(blas, contract.name)
    cells = (
        f"`{contract.name}({', '.join(contract.parameters)})`",
        operation.__doc__.splitlines()[0].replace("|", r"\|"),
        operation.quda or "–",
        str(contract.passes),
        "either" if contract.name in ("copy", "vdot") else ", ".join(contract.higher) or "–",
    )
    return f"| {' | '.join(cells)} |"


def test_the_manual_has_one_true_row_for_each_operation():
    lines = MANUAL.read_text(encoding="utf-8").splitlines()
    rows = [line for line in lines if line.startswith("| `") and line.count(" | ") == 4]
    assert rows == [row_of(contract) for contract in CONTRACTS.values()]
