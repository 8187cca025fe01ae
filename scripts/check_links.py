"""Checks that each link in the Markdown files, and each page of the docs that another file names, exists."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INDEX = ROOT / "docs/README.md"


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    """Returns the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> Iterator[tuple[Path, str]]:
    """Yields the file and the anchor of each link that stays within the repository."""
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def faults(file: Path) -> Iterator[str]:
    if file.suffix == ".md":
        for target, anchor in links(file):
            if not target.exists():
                yield f"it links to {target}, which does not exist"
            elif anchor and anchor not in anchors(target):
                yield f"it links to #{anchor}, which is not a heading of {target.name}"
        if INDEX.parent in file.parents and file != INDEX and file not in dict(links(INDEX)):
            yield "docs/README.md does not list it"
    # Tests use such paths as the names of files in an agent's workspace.
    elif "tests" not in file.relative_to(ROOT).parts:
        for name in re.findall(r"\bdocs/[\w/-]+\.md\b", file.read_text(errors="replace")):
            if not (ROOT / name).exists():
                yield f"it names {name}, which does not exist"


def main() -> None:
    names = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    found = [f"{name}: {fault}" for name in names for fault in faults(ROOT / name)]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
