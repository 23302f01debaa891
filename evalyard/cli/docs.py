"""`evalyard docs`: the manual that ships with this version."""

from pathlib import Path

from evalyard.model.errors import UsageError, did_you_mean

_PACKAGE = Path(__file__).parent.parent


def command(page: str | None = None, /) -> int:
    """List the manual's pages, or print one.

    Parameters
    ----------
    page
        A page's name, such as `assertions`, or a link to it from another page.
    """
    # A wheel has the manual inside the package, and a clone has it alongside.
    folder = _PACKAGE / "docs" if (_PACKAGE / "docs").is_dir() else _PACKAGE.parent / "docs"
    pages = {file.stem: file for file in sorted(folder.rglob("*.md"))}
    if page is None:
        for name, file in pages.items():
            title = file.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
            print(f"{name:<24}{title}")
        print(f"\n`evalyard docs PAGE` prints one. To search them all, grep {folder}")
        return 0
    name = Path(page.partition("#")[0]).stem
    if name not in pages:
        hint = did_you_mean(name, pages) or " `evalyard docs` lists them."
        raise UsageError(f"The manual has no page {page!r}.{hint}")
    print(pages[name].read_text(encoding="utf-8"), end="")
    return 0
