"""Prints what the Agent Skills reference library makes of each skill under a directory."""

import json
import sys
from pathlib import Path

from skills_ref import read_properties, validate


def judge(skill: Path) -> list[str] | None:
    """Returns a valid skill's name and description."""
    try:
        if validate(skill):
            return None
    except ValueError:
        # The library does not catch the error of a file that is not UTF-8.
        return None
    properties = read_properties(skill)
    return [properties.name, properties.description]


top = Path(sys.argv[1])
files = (file for file in top.rglob("*.md") if file.name in ("SKILL.md", "skill.md"))
print(json.dumps({str(file.relative_to(top)): judge(file.parent) for file in files}))
