"""Retakes docs/report.png from the report that `make demo` writes: python -m docs.picture"""

import io
from pathlib import Path

from PIL import Image

from tests.browser import browser

WIDTH, HEIGHT, GAP = 900, 1085, 16


def main():
    picture = Image.new("RGB", (2 * WIDTH + 3 * GAP, HEIGHT + 2 * GAP), "#dfe4ea")
    with browser() as tab:
        tab.open(Path("report.html").absolute(), WIDTH, HEIGHT)
        picture.paste(Image.open(io.BytesIO(tab.screenshot())), (GAP, GAP))
        tab.evaluate("!document.querySelector('figure').scrollIntoView()")
        picture.paste(Image.open(io.BytesIO(tab.screenshot())), (WIDTH + 2 * GAP, GAP))
    picture.thumbnail((1400, 1400), Image.Resampling.LANCZOS)
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save("docs/report.png", optimize=True)


if __name__ == "__main__":
    main()
