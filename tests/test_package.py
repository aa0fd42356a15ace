"""The package as a whole: what it imports, what it shows, and its manual."""

import builtins
import re
import subprocess
import sys
from pathlib import Path

import pytest

import latred

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    ROOT / "benchmarks" / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
RECIPES = ROOT / "docs" / "recipes.md"  # which test_recipes.py runs
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_importing_latred_leaves_the_optional_packages_alone():
    script = "import latred, sys; print(*{'cupy', 'mpi4py', 'matplotlib'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.split() == []


@pytest.mark.parametrize(
    "module", [latred, latred.blas, latred.block, latred.timeslice, latred.solvers, latred.tuning]
)
def test_every_public_name_exists_and_is_documented(module):
    public = [getattr(module, name) for name in module.__all__]
    assert [thing for thing in public if not thing.__doc__] == []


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return ["", *(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)]

    for name, anchor in re.findall(
        r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert target.suffix != ".md" or anchor in anchors(target), f"{name}#{anchor}"


def test_importing_everything_hides_no_builtin():
    assert not set(latred.__all__) & set(dir(builtins))
