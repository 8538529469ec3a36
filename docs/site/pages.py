"""A Sphinx extension that gathers the site's pages from the repository.

The Markdown files are written to be read on a git host, where they may link to any file. Here they
are copied into Sphinx's source folder with those links rewritten, and each linked file or folder of
code gets a page. The two references are then generated beside them.
"""

import os
import re
import shutil
from pathlib import Path

from reference import hide_tuple_fields, show_constructor, write_api_pages, write_command_pages
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util.logging import getLogger

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"

_RELATIVE_LINK = re.compile(r"(?<=\]\()([^):#\s]+)(?=(#[\w-]*)?\))")
_REMOTE_RESOURCE = re.compile(
    r'<(?:script|link|img|iframe)\b[^>]*(?:src|href)="((?:https?:)?//.*?)"'
)
_LANGUAGES = {".py": "python", ".pyi": "python", ".toml": "toml", ".yml": "yaml", ".json": "json"}


def setup(app: Sphinx) -> None:
    app.connect("config-inited", gather_pages)
    app.connect("autodoc-skip-member", hide_tuple_fields)
    app.connect("autodoc-process-signature", show_constructor, priority=0)  # before numpydoc's
    app.connect("build-finished", check_offline)


def gather_pages(app: Sphinx, config: Config) -> None:
    folder = Path(app.srcdir)
    if any(folder.iterdir()):
        raise ValueError(f"{folder} must be empty. Build the site with `make docs`.")
    shutil.copytree(DOCS, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("site"))
    pages = {path: folder / path.relative_to(DOCS) for path in DOCS.rglob("*.md")}
    pages |= {path: folder / path.name.lower() for path in ROOT.glob("*.md")}
    for path, page in pages.items():
        page.write_text(_rewrite_links(path, page, folder), "utf-8")
    write_api_pages(folder / "reference", config.autodoc_mock_imports)
    write_command_pages(folder / "reference")


def _rewrite_links(path: Path, page: Path, folder: Path) -> str:
    """Return the Markdown of `path`, with links that work from its copy `page`."""

    def rewrite(link: re.Match[str]) -> str:
        target = (path.parent / link[0]).resolve()
        if not target.exists():
            return link[0]  # for Sphinx to warn of
        if target == ROOT / "README.md":
            copy = folder / "index.md"
        elif target.parent == ROOT and target.suffix == ".md":
            copy = folder / target.name.lower()
        elif target.is_relative_to(DOCS) and not target.is_relative_to(DOCS / "site"):
            copy = folder / target.relative_to(DOCS)
        else:
            copy = _write_source_page(target, folder)
        return Path(os.path.relpath(copy, page.parent)).as_posix()

    return _RELATIVE_LINK.sub(rewrite, path.read_text("utf-8"))


def _write_source_page(target: Path, folder: Path) -> Path:
    """Write a page that shows a file, or links to the files of a folder, and return its path."""
    name = target.relative_to(ROOT).as_posix()
    page = folder / "source" / (name.replace("/", "-").lstrip(".") + ".md")
    page.parent.mkdir(exist_ok=True)
    if target.suffix == ".ipynb":  # which is of more use in Jupyter than as JSON
        return Path(shutil.copy(target, page.parent))
    if target.is_dir():
        entries = (x for x in sorted(target.iterdir()) if not x.name.startswith((".", "__pyc")))
        body = "\n".join(f"- [`{x.name}`]({_write_source_page(x, folder).name})" for x in entries)
    else:
        language = _LANGUAGES.get(target.suffix, "text")
        body = f"`````{language}\n{target.read_text('utf-8')}\n`````"
    page.write_text(f"---\norphan: true\nno-search: true\n---\n# `{name}`\n\n{body}\n", "utf-8")
    return page


def check_offline(app: Sphinx, error: Exception | None) -> None:
    """Warn of a page that loads anything from the network, as a formula in LaTeX would."""
    for page in Path(app.outdir).rglob("*.html"):
        for url in _REMOTE_RESOURCE.findall(page.read_text("utf-8")):
            getLogger(__name__).warning("%s loads %s, so it does not work offline", page, url)
