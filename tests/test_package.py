"""The package as a whole: what it imports, what it shows, and its manual."""

import builtins
import re
import subprocess
import sys
from pathlib import Path

import pytest

import latred

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = ROOT / "docs" / "recipes.md"  # which test_recipes.py runs
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_importing_latred_leaves_the_optional_packages_alone():
    script = "import latred, sys; print(*{'cupy', 'mpi4py', 'matplotlib'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.split() == []


@pytest.mark.slow_except("README.md", "getting-started.md", "fields.md", "fusions.md", "solvers.md")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8")) and page != RECIPES],
    ids=lambda p: p.name,
)
def test_the_examples_of_a_page_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), "utf-8")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_importing_everything_hides_no_builtin():
    assert not set(latred.__all__) & set(dir(builtins))
