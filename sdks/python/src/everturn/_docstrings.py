"""Reading a tool's descriptions from a docstring in Google's, Sphinx's or NumPy's style."""

import re
from textwrap import dedent

_SECTION = re.compile(
    r"^(?:Args|Arguments|Parameters):\n(?P<google>(?:[ \t]+.*\n|\n)*)"
    r"|^Parameters\n-+\n(?P<numpy>(?:(?!\w.*\n-+\n).*\n)*)",
    re.MULTILINE,
)
_REST = r"(?P<text>.*\n(?:[ \t]+.*\n)*)"
_GOOGLE = re.compile(r"^(?P<name>\w+)(?: *\(.*?\))? *:" + _REST, re.MULTILINE)
_NUMPY = re.compile(r"^(?P<name>\w+)(?: *:.*)?" + _REST, re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]+ )?(?P<name>\w+):" + _REST, re.MULTILINE)


def describe(docstring: str) -> tuple[str, dict[str, str]]:
    """Returns the function's description, and each parameter's."""
    text = docstring + "\n"
    entries = list(_SPHINX.finditer(text))
    for section in _SECTION.finditer(text):
        entries += _GOOGLE.finditer(dedent(section["google"] or ""))
        entries += _NUMPY.finditer(section["numpy"] or "")
    description = _SPHINX.sub("", _SECTION.sub("", text)).strip()
    return description, {entry["name"]: " ".join(entry["text"].split()) for entry in entries}
