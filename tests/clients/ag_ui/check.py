"""Checks AG-UI's inputs and events against its makers' models.

tests/src/clients/ag_ui.rs runs this on a file that holds what its page sent and got.
"""

import json
import sys
from pathlib import Path

from ag_ui.core import Event, RunAgentInput
from pydantic import BaseModel, TypeAdapter


def check_known(value: object) -> None:
    """Refuses unknown members. The models keep them, but the protocol's schema allows none."""
    if isinstance(value, BaseModel):
        assert not value.model_extra, f"{type(value).__name__} has no {value.model_extra}"
        check_known([getattr(value, name) for name in type(value).model_fields])
    elif isinstance(value, list):
        for item in value:
            check_known(item)


def main() -> None:
    recorded = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    for model, values in [(RunAgentInput, recorded["inputs"]), (Event, recorded["events"])]:
        adapter: TypeAdapter[BaseModel] = TypeAdapter(model)
        for value in values:
            parsed = adapter.validate_json(json.dumps(value), strict=True)
            check_known(parsed)
            # This finds a member that is spelled as in Python, and a null where the protocol leaves a member out.
            assert parsed.model_dump(mode="json", by_alias=True, exclude_none=True) == value, value
    print(" ".join(sorted({event["type"] for event in recorded["events"]})))


if __name__ == "__main__":
    main()
