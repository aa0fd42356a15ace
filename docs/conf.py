"""Sphinx's settings. In this folder, run: sphinx-build -W . _build"""

import latred

project, release = "latred", latred.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme, html_show_copyright = "furo", False

myst_heading_anchors = 3  # so that links to headings work as they do in plain Markdown
default_role, smartquotes = "literal", False
napoleon_google_docstring, napoleon_use_ivar, napoleon_use_rtype = False, True, False
toc_object_entries_show_parents = "hide"
autodoc_typehints, autodoc_member_order = "none", "bysource"
autodoc_default_options = {
    "members": True,
    # Only latred itself calls these.
    "exclude-members": "coarsened, from_log, neighbour, traits",
}


def escape_bars(app, what, name, thing, options, lines):
    """reStructuredText would take a modulus, such as |z|, for a substitution."""
    lines[:] = [x if x.startswith((">>>", "...")) else x.replace("|", r"\|") for x in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_bars)
