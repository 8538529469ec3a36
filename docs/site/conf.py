"""Sphinx's settings. `make docs` runs it on an empty folder, which `pages.py` fills."""

import sys
from pathlib import Path

import streammetrics

sys.path.insert(0, str(Path(__file__).parent))

project = "streammetrics"
release = streammetrics.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc", "pages"]
exclude_patterns = ["readme.md"]  # which the landing page includes
templates_path = [str(Path(__file__).with_name("templates"))]
default_role = "literal"
smartquotes = False  # or --flag would begin with a dash that no shell accepts
myst_heading_anchors = 4

autodoc_mock_imports = [
    "dask",
    "matplotlib",
    "prometheus_client",
    "pyspark",
    "torch",
    "torchmetrics",
]
autodoc_typehints = "none"  # the docstrings give types in plainer words
numpydoc_show_class_members = False  # the sidebar lists them
toc_object_entries_show_parents = "hide"
python_maximum_signature_line_length = 100

html_theme = "pydata_sphinx_theme"
html_title = f"streammetrics {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {page: [] for page in ("index", "changelog", "contributing", "source/**")}
html_theme_options = {
    "navbar_align": "left",
    "header_links_before_dropdown": 6,
    "show_toc_level": 2,
    "footer_start": [],
    "secondary_sidebar_items": ["page-toc"],
}
