"""What `Run.code` gives back, which a notebook shows as it shows its own cells' results."""

import dataclasses
import html
import importlib
from dataclasses import dataclass
from typing import Any

from ._types import ArtifactRef, CommandResult, Json

# A notebook trusts what its own kernel displays, and would run a sandbox's scripts with the user's
# rights. So markup goes into a frame that runs and fetches nothing, and Markdown shows as text.
FRAME = ('<iframe sandbox srcdoc="{}" style="width:100%;height:22em;border:0;resize:vertical;'
         'background:white"></iframe>')
FRAME_HEAD = ('<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
              'style-src \'unsafe-inline\'; img-src data:"><style>body{font:14px sans-serif}'
              'table{border-collapse:collapse}td,th{padding:.2em .6em}</style>')


@dataclass(frozen=True)
class Display:
    """One thing that the code displayed, in each format that it offers. Images are in base64."""

    is_main: bool = False  # it is the last expression's value
    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    latex: str | None = None
    svg: str | None = None
    json: Json | None = None
    png: str | None = None
    jpeg: str | None = None
    pdf: str | None = None
    artifacts: dict[str, ArtifactRef] = dataclasses.field(default_factory=dict)  # the large formats

    def _repr_mimebundle_(self, **_: Any) -> Json:
        markup = None if self.png or self.jpeg else self.html or self.svg
        notes = [f"[{name} is in artifact {ref.artifact_id}]"
                 for name, ref in self.artifacts.items() if name != "text"]
        # With no text, IPython would add this object's repr, and so each image once more.
        text = self.markdown or self.latex or self.text or "[no text]"
        formats = {
            "text/plain": "\n".join([text, *notes]),
            "text/html": markup and FRAME.format(html.escape(FRAME_HEAD + markup)),
            "application/json": self.json, "image/png": self.png, "image/jpeg": self.jpeg}
        return {media_type: data for media_type, data in formats.items() if data}


@dataclass(frozen=True)
class CodeError:
    name: str
    value: str
    traceback: str

    def __str__(self) -> str:
        return self.traceback.rstrip() or f"{self.name}: {self.value}"


@dataclass(frozen=True)
class CodeResult(CommandResult):
    results: list[Display] = dataclasses.field(default_factory=list)
    results_truncated: bool = False
    error: CodeError | None = None
    context_fresh: bool = False

    @property
    def text(self) -> str | None:
        """The last expression's value, as its interpreter writes it."""
        return next((result.text for result in self.results if result.is_main), None)

    def _ipython_display_(self) -> None:
        print(self.stdout, self.stderr, sep="", end="")
        importlib.import_module("IPython.display").display(*self.results)
        if self.error:
            print(self.error)
        if self.results_truncated:
            print("[some results are left out]")
        if self.killed_by:
            print(f"[stopped: {self.killed_by}]")
