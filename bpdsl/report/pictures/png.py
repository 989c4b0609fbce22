"""A scene as PNG, painted by Matplotlib, which brings a font and shapes any script that it finds one for."""

import io
import math
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bpdsl.errors import import_extra, listing
from bpdsl.report.pictures.scene import Box, Path, Placed, Raster, Scene, Shape, Text, legible

_POINTS_PER_INCH = 72  # so that a point is one of the scene's pixels
_MOST_PIXELS = 40e6
_LONGEST_SIDE = 30_000
_OWN_FONT = "DejaVu Sans"
_PRESENTATIONS = "\ufe0e\ufe0f"  # follow an emoji, and draw nothing
_ALIGNMENT = {"start": "left", "middle": "center", "end": "right"}


def require() -> Any:
    return import_extra("matplotlib", "plot", "writing a PNG")


def to_png(scene: Scene, description: str = "") -> bytes:
    matplotlib = require()
    from matplotlib.figure import Figure
    from matplotlib.transforms import Affine2D

    shapes = list(_flattened(scene, 0.0, 0.0))
    families = _fonts_for("".join(legible(shape.text) for *_, shape in shapes if isinstance(shape, Text)))
    width, height = scene.width, scene.height
    zoom = min(2.0, math.sqrt(_MOST_PIXELS / (width * height)), _LONGEST_SIDE / max(width, height))
    file = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's style, or LaTeX, would change the names
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width / _POINTS_PER_INCH, height / _POINTS_PER_INCH))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        axes.set_axis_off()
        for order, (x, y, shape) in enumerate(shapes):
            _paint(axes, shape, families).set(
                transform=Affine2D().translate(x, y) + axes.transData, zorder=order, clip_on=False
            )
        figure.savefig(file, format="png", dpi=zoom * _POINTS_PER_INCH, metadata={"Description": description})
    return file.getvalue()


def _flattened(scene: Scene, x: float, y: float) -> Iterator[tuple[float, float, Shape]]:
    for shape in scene.shapes:
        if isinstance(shape, Placed):
            yield from _flattened(shape.scene, x + shape.x, y + shape.y)
        else:
            yield x, y, shape


def _paint(axes: Any, shape: Shape, families: list[str]) -> Any:
    from matplotlib import patches, path

    style: dict[str, Any]
    if isinstance(shape, Text):
        style = {"size": shape.size, "color": shape.colour, "ha": _ALIGNMENT[shape.anchor]}
        baseline = shape.y + 0.35 * shape.size
        return axes.text(shape.x, baseline, legible(shape.text), family=families, parse_math=False, **style)
    if isinstance(shape, Raster):
        extent = shape.x, shape.x + shape.width, shape.y + shape.height, shape.y
        return axes.imshow(shape.colours, extent=extent, aspect="auto", interpolation="nearest")
    assert isinstance(shape, Box | Path)
    style = {"fc": shape.fill, "ec": shape.stroke, "ls": "--" if shape.dashed else "-"}
    if isinstance(shape, Box):
        corners = patches.BoxStyle.Round(0, shape.radius)
        return axes.add_artist(patches.FancyBboxPatch(shape[:2], shape.width, shape.height, corners, **style))
    step = path.Path.CURVE4 if shape.curved else path.Path.LINETO
    outline = path.Path(shape.points, [path.Path.MOVETO] + [step] * (len(shape.points) - 1))
    return axes.add_artist(patches.PathPatch(outline, lw=shape.width, **style))


def _fonts_for(text: str) -> list[str]:
    """Matplotlib's own font, then installed ones for what it lacks. Warns of what none has."""
    from matplotlib import font_manager

    lacking = {each for each in text if unicodedata.category(each) != "Cf" and each not in _PRESENTATIONS}
    families = []
    for name in _font_names(font_manager):
        with suppress(OSError, RuntimeError, ValueError):  # a font that is gone, or only has bitmaps
            wanted = font_manager.FontProperties(family=[name])
            font = font_manager.get_font(font_manager.findfont(wanted, fallback_to_default=False))
            if known := {each for each in lacking if font.get_char_index(ord(each))}:
                families.append(name)
                lacking -= known
        if not lacking:
            return families or [name]
    characters = listing(f"{each} (U+{ord(each):04X})" for each in sorted(lacking))
    message = f"no usable font has {characters}, so the PNG shows boxes there; an .svg keeps them as text"
    warnings.warn(message, stacklevel=2)
    return families


def _font_names(font_manager: Any) -> Iterator[str]:
    yield _OWN_FONT
    manager = font_manager.fontManager
    for path in {*font_manager.findSystemFonts()} - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, NotImplementedError):  # installed since Matplotlib last looked
            manager.addfont(path)
    plain = {font.name for font in manager.ttflist if (font.weight, font.style) == (400, "normal")}
    usable = (name for name in plain if "Last Resort" not in name)  # which has a box for everything
    yield from sorted(usable, key=lambda name: ("Sans" not in name, name))
