"""The files that are the same for every operator, but for some names."""

import re
from pathlib import Path


def filled(name: str, **values: str) -> str:
    text = (Path(__file__).with_name("files") / f"{name}.in").read_text("utf-8")
    return re.sub(r"@(\w+)@", lambda match: values[match[1]], text)
