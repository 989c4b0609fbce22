"""A scene as SVG. Text stays text, so the reader's fonts draw any script."""

import struct
import zlib
from base64 import b64encode
from collections.abc import Iterator
from html import escape

import numpy as np

from bpdsl.arrays import Array
from bpdsl.report.pictures.scene import Box, Path, Placed, Scene, Text, legible

_FONTS = "'DejaVu Sans', Verdana, sans-serif"


def markup(text: str) -> str:
    """A user's text as the content of an element or an attribute."""
    return escape(legible(text))


def to_svg(scene: Scene, description: str = "") -> str:
    width, height = int(np.ceil(scene.width)), int(np.ceil(scene.height))
    label = f' aria-label="{markup(description)}"' if description else ""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{_FONTS}" xml:space="preserve"{label}>\n'
        + "".join(f"{element}\n" for element in _elements(scene))
        + "</svg>\n"
    )


def _elements(scene: Scene) -> Iterator[str]:
    for shape in scene.shapes:
        if isinstance(shape, Placed):
            yield f'<g transform="translate({shape.x:.1f} {shape.y:.1f})">'
            yield from _elements(shape.scene)
            yield "</g>"
        elif isinstance(shape, Text):
            yield (
                f'<text x="{shape.x:.1f}" y="{shape.y + 0.35 * shape.size:.1f}" font-size="{shape.size:g}" '
                f'text-anchor="{shape.anchor}" fill="{shape.colour}">{markup(shape.text)}</text>'
            )
        elif isinstance(shape, Path):
            first, *rest = (f"{x:.1f},{y:.1f}" for x, y in shape.points.tolist())
            steps = f"M{first}{'C' if shape.curved else 'L'}{' '.join(rest)}"
            yield f'<path d="{steps}" stroke-width="{shape.width:g}" {_paint(shape)}/>'
        else:
            place = 'x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"'.format(*shape[:4])
            if isinstance(shape, Box):
                yield f'<rect {place} rx="{shape.radius:g}" {_paint(shape)}/>'
            else:
                yield (
                    f'<image {place} preserveAspectRatio="none" style="image-rendering:pixelated" '
                    f'href="data:image/png;base64,{b64encode(_png(shape.colours)).decode()}"/>'
                )


def _paint(shape: Box | Path) -> str:
    dashes = ' stroke-dasharray="4 3"' * shape.dashed
    key = f' data-key="{shape.key}"' if shape.key else ""
    return f'fill="{shape.fill}" stroke="{shape.stroke}"{dashes}{key}'


def _png(colours: Array) -> bytes:
    """The plainest PNG, so that SVG files, reports and notebooks need no extra."""
    rows, columns, _ = colours.shape
    unfiltered = np.pad(colours.reshape(rows, -1), ((0, 0), (1, 0)))
    chunks = (
        b"IHDR" + struct.pack(">2I5B", columns, rows, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(unfiltered.tobytes()),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
