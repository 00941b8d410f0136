"""The JSON that an exported file carries about itself."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mltk.core.errors import MltkError

KEY = "mltk"
FORMAT = 1


def read_metadata(path: Path, entries: Mapping[str, str]) -> dict[str, Any]:
    if KEY not in entries:
        raise MltkError(
            f"{path} is an ONNX file that mltk did not export, so its inputs are not known."
        )
    metadata: dict[str, Any] = json.loads(entries[KEY])
    if metadata["format"] > FORMAT:
        raise MltkError(
            f"{path} has file format {metadata['format']}, and this mltk reads up to {FORMAT}. "
            "Upgrade mltk."
        )
    return metadata
