"""Images with more packages than `base`, for the rows that need them."""

import json
from pathlib import Path

from .programs import output_of
from .stage import Stage


def built_image(stage: Stage, name: str, packages: str) -> Path:
    """It is built on first use, beside the image of the other rows."""
    image = stage.image.with_name(name)
    if not image.exists():
        config = stage.directory() / "glovebox.yaml"
        config.write_text(json.dumps({"sandbox.image_dir": str(image.parent)}))
        output_of(stage.glovebox, "image", "build", "--config", config, "--with", packages, name)
    return image
