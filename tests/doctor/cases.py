"""The nodes in field_cases/."""

import json
from pathlib import Path

FOLDER = Path(__file__).with_name("field_cases")
NAMES = sorted(case.name for case in FOLDER.iterdir() if case.is_dir())


def read_case(name):
    """Its case.json, and the text of each of its files."""
    files = {file.name: file.read_text() for file in (FOLDER / name).iterdir()}
    return json.loads(files["case.json"]), files


# The others have something that their files cannot show, so only a booted node can judge them.
ON_PAPER = [name for name in NAMES if not {"paths", "setup"} & read_case(name)[0].keys()]
