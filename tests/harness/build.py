"""Where the programs under test are. GLOVEBOX_BUILD names another build to test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GLOVEBOX_BUILD", ROOT / "build")).resolve()
GLOVEBOX = BUILD / "bin" / "glovebox"
