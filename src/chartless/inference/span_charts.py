"""All the span probabilities of one sentence, and their picture."""

import io
import warnings
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from chartless.errors import InputError
from chartless.files import Source, replacing_file
from chartless.inference.parses import Parse
from chartless.text.printing import visible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_DRAWN_WORDS = 100
_FORMATS = ("png", "svg", "pdf")
# A word's width in inches, and how probable a span must be to get its label.
_CELL, _LABELLED = 0.62, 0.05
_LONGEST_WORD = 24


@dataclass(frozen=True, eq=False)
class SpanChart:
    """A sentence's chart, which a notebook shows as a heat map.

    Attributes:
        tree: The parser's tree.
        probabilities: How probably `words[start:end]` is a phrase of any label, `[start, end]`. It is 0 for no span.
        labels: Each span's likeliest label as a phrase, `[start, end]`. A unary chain's are joined by spaces.
    """

    tree: Parse
    probabilities: NDArray[np.float32]
    labels: NDArray[np.object_]

    def figure(self) -> "Figure":
        """Draw the spans as a pyramid over the words, darker where more probable, with the tree's own outlined."""
        from matplotlib.collections import PolyCollection
        from matplotlib.figure import Figure

        count = len(self.tree.words)
        if count > MAX_DRAWN_WORDS:
            raise InputError(f"the sentence has {count:,} words, and the limit for a heat map is {MAX_DRAWN_WORDS}")
        figure = Figure((count * _CELL + 1.4, (count + 1) * _CELL / 2 + 0.4))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, count + 1.4 / _CELL), ylim=(-0.1, count + 1.1), aspect=0.5)
        axes.set_axis_off()
        spans = list(combinations(range(count + 1), 2))
        values = [self.probabilities[span] for span in spans]
        cells = PolyCollection([_diamond(*span) for span in spans], array=values, cmap="Blues", clim=(0, 1))
        cells.set(edgecolor="#d5dbe3", linewidth=0.5)
        axes.add_collection(cells)
        chosen = [_diamond(start, end) for start, end in {phrase[:2] for phrase in self.tree.phrases}]
        axes.add_collection(PolyCollection(chosen, facecolor="none", edgecolor="#e8710a", linewidth=1.8))
        # Dollar signs in a word or label are not mathematics.
        plain: dict[str, Any] = {"parse_math": False, "usetex": False}
        for (start, end), value in zip(spans, values, strict=True):
            if value >= _LABELLED:
                text = "/".join(map(visible, self.labels[start, end].split())) + f"\n{value:.2f}"
                colour = "white" if value > 0.55 else "black"
                size = min(7.5, 44 / (len(text) - 5))
                axes.text(
                    (start + end) / 2, end - start, text, color=colour, size=size, ha="center", va="center", **plain
                )
        for at, word in enumerate(map(visible, self.tree.words)):
            word = word if len(word) <= _LONGEST_WORD else word[: _LONGEST_WORD - 1] + "\u2026"
            axes.text(at + 0.55, -0.2, word, rotation=40, rotation_mode="anchor", ha="right", va="top", **plain)
        scale = axes.inset_axes((count + 0.4, 0.2, 0.2, min(count + 0.6, 8)), transform=axes.transData)
        figure.colorbar(cells, cax=scale, label="P(phrase)")
        return figure

    def save(self, path: Source) -> None:
        """Write the heat map as PNG, SVG or PDF, by the file's suffix. Only SVG can show every script."""
        if (kind := Path(path).suffix.lower().removeprefix(".")) not in _FORMATS:
            raise InputError(f"{path}: a heat map's name must end in .{', .'.join(_FORMATS)}")
        picture = self._render(kind)
        with replacing_file(Path(path), shared=True) as file:
            file.write(picture)

    def _render(self, kind: str) -> bytes:
        import matplotlib

        picture = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            if kind == "svg":
                warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer chooses the font
            self.figure().savefig(picture, format=kind, dpi=110, bbox_inches="tight")
        return picture.getvalue()

    def _repr_svg_(self) -> str | None:
        return self._render("svg").decode() if len(self.tree.words) <= MAX_DRAWN_WORDS else None


def _diamond(start: int, end: int) -> list[tuple[float, float]]:
    x, y = (start + end) / 2, end - start
    return [(x - 0.5, y), (x, y + 1), (x + 0.5, y), (x, y - 1)]
