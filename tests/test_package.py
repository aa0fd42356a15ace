"""The package as a whole: what it imports, what it shows, and its manual."""

import builtins
import collections
import dataclasses
import functools
import inspect
import re
import subprocess
import sys
import typing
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


def is_documented(name, thing):
    """By a docstring of its own. An annotation can have none, and needs a row in the manual."""
    if typing.get_origin(thing):
        page = (ROOT / "docs" / "fusions.md").read_text("utf-8")
        return bool(re.search(rf"^\|[^|]*`latred\.{name}`[^|]*\| \w", page, re.MULTILINE))
    is_generated = inspect.isclass(thing) and str(thing.__doc__).startswith(f"{thing.__name__}(")
    is_foreign = not type(thing).__module__.startswith("latred")
    is_borrowed = is_foreign and thing.__doc__ == type(thing).__doc__
    return bool(thing.__doc__) and not (is_generated or is_borrowed)


def test_a_docstring_that_python_supplies_does_not_count():
    supplied = [
        typing.Annotated[int, "mark"],
        list[int],
        int | None,
        functools.partial(print),
        dataclasses.make_dataclass("Plain", ["x"]),
        collections.namedtuple("Plain", "x"),
        type("Heir", (dict,), {}),
        (1, 2),
    ]
    assert not any(is_documented("Plain", thing) for thing in supplied)


@pytest.mark.parametrize(
    "module", [latred, latred.blas, latred.block, latred.timeslice, latred.solvers, latred.tuning]
)
def test_every_public_name_exists_and_is_documented(module):
    assert [name for name in module.__all__ if not is_documented(name, getattr(module, name))] == []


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
