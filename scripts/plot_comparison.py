#!/usr/bin/env python3
"""Draws the ratios from compare_servers.py --json as an SVG: a panel for each workload, and a bar for each model.

Where several files have the same model and workload, the last counts.
"""

import argparse
import json
from html import escape
from pathlib import Path

Panels = dict[str, dict[str, float]]  # Ratios, by workload and model.

COLUMNS = 2
MARGIN, TOP, LINE, BAR_HEIGHT, BARS_WIDTH, VALUE_WIDTH, LETTER_WIDTH = 20, 72, 19, 13, 230, 72, 7
INK, FAINT, AHEAD, BEHIND = "#1f2328", "#59636e", "#2f6fba", "#d1620a"


def read_results(paths: list[Path]) -> tuple[list[str], Panels]:
    """Gives the servers too, the measured one first."""
    servers: list[str] = []
    panels: Panels = {}
    for path in paths:
        try:
            results = json.loads(path.read_bytes())
            servers += [name for name in results["servers"] if name not in servers]
            for row in results["rows"]:
                if row["ratio"] is not None:
                    panels.setdefault(row["measure"], {})[row["model"]] = float(row["ratio"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not what compare_servers.py --json writes: {error!r}") from error
    if not panels:
        raise ValueError("the results have no ratio; that takes two servers")
    return servers, panels


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{escape(words)}</text>'


def draw_panel(title: str, ratios: dict[str, float], left: int, top: int, scale: float) -> list[str]:
    """`left` is where the bars start, and `scale` the length of a ratio of 1."""
    parts = [text(left, top + 10, title, 'font-size="13" font-weight="bold"')]
    for index, (model, ratio) in enumerate(ratios.items(), 1):
        y, colour = top + index * LINE, AHEAD if ratio >= 1 else BEHIND
        parts += [
            text(left - 8, y + 11, model, 'text-anchor="end"'),
            f'<rect x="{left}" y="{y}" width="{ratio * scale:.1f}" height="{BAR_HEIGHT}" fill="{colour}"/>',
            text(left + max(ratio, 1) * scale + 6, y + 11, f"{ratio:.2f}×"),
        ]
    bottom = top + (len(ratios) + 1) * LINE
    return [
        *parts,
        f'<path d="M{left + scale:.1f} {top + LINE - 4}V{bottom - 2}" stroke="{INK}" stroke-width="1.5"/>',
        text(left + scale, bottom + 10, "1×", f'text-anchor="middle" fill="{FAINT}"'),
    ]


def draw(servers: list[str], panels: Panels) -> str:
    label_width = LETTER_WIDTH * max(len(model) for ratios in panels.values() for model in ratios) + 8
    panel_width = label_width + BARS_WIDTH + VALUE_WIDTH
    scale = BARS_WIDTH / max(1, *(ratio for ratios in panels.values() for ratio in ratios.values()))
    title = f"{servers[0]} against {'the better of ' if len(servers) > 2 else ''}{' and '.join(servers[1:])}"
    note = "Longer is better: a faster rate, a shorter time or less memory. At 1× they are level."
    parts = [text(MARGIN, 30, title, 'font-size="16" font-weight="bold"'), text(MARGIN, 50, note, f'fill="{FAINT}"')]
    top, titles = TOP, list(panels)
    for first in range(0, len(titles), COLUMNS):
        row = titles[first : first + COLUMNS]
        for column, name in enumerate(row):
            parts += draw_panel(name, panels[name], MARGIN + column * panel_width + label_width, top, scale)
        top += (max(len(panels[name]) for name in row) + 2) * LINE + 8
    width = 2 * MARGIN + COLUMNS * panel_width
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" viewBox="0 0 {width} {top}"',
            f' role="img" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
            f"<title>{escape(title)}</title>",
            # An image cannot tell whether its page is light or dark, so it brings its own ground.
            f'<rect width="{width}" height="{top}" rx="8" fill="#f6f8fa"/>',
            *parts,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, nargs="+", metavar="RESULTS.json")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PLOT.svg")
    args = parser.parse_args()
    try:
        args.output.write_text(draw(*read_results(args.results)), "utf-8")
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
