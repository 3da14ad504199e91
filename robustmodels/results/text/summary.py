"""A summary as text, HTML, LaTeX or CSV. Whatever the user named stays text in each."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.inference.estimates import Estimates

# As wide as statsmodels' own tables.
WIDTH = 78
GAP = 2
# A name longer than this gets a line to itself, sooner than crowd the numbers out.
LEAST_NAME_WIDTH = 12
LONGEST_CELL = 24
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Table:
    """A frame to print, under its index.

    Attributes
    ----------
    formats : mapping
        A format such as ``".3f"`` for some columns. The others get about four digits.
    footer : str
        A sentence to print under the table.
    """

    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    title: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)
    footer: str = ""

    def cells(self) -> list[list[str]]:
        """Write the header and then each row, with its label first; nothing if there is no row."""
        if not len(self.frame):
            return []
        columns = [["", *map(as_line, self.frame.index)]]
        for name, column in self.frame.items():
            style = self.formats.get(str(name))
            if column.dtype.kind == "f":
                columns.append([as_line(name), *(number(value, style) for value in column)])
            else:
                columns.append([as_line(name), *map(as_line, column)])
        return [list(row) for row in zip(*columns, strict=True)]


@dataclass(frozen=True, repr=False)
class Summary:
    """A fit's facts, tables, notes and warnings. Print it, or call one of its methods."""

    title: str
    facts: dict[str, str]
    tables: list[Table]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def as_text(self) -> str:
        """Return plain text of at most 80 columns."""
        lines = [line.center(WIDTH) for line in _wrap(self.title)]
        lines += ["=" * WIDTH, *_fact_lines(self.facts)] if self.facts else []
        for table in self.tables:
            lines += ["=" * WIDTH, *_wrap(table.title), *_table_lines(table.cells())]
            lines += _wrap(table.footer)
        lines.append("=" * WIDTH)
        for heading, remarks in self._remarks():
            lines += ["", f"{heading}:"]
            lines += [line for remark in remarks for line in _wrap(remark, " " * 4)]
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """Return HTML tables, of the class that statsmodels gives its own."""
        pairs = [_tag("th", f"{name}:") + _tag("td", value) for name, value in self.facts.items()]
        parts = [_html_table(self.title, [a + b for a, b in _side_by_side(pairs, "")])]
        for table in self.tables:
            if cells := table.cells():
                rows = [_html_row(cells[0], "th"), *(_html_row(row, "td") for row in cells[1:])]
                parts.append(_html_table(table.title, rows))
            if table.footer:
                parts.append(_tag("p", table.footer))
        for heading, remarks in self._remarks():
            parts.append(f"<p>{heading}:<br>{'<br>'.join(map(html.escape, remarks))}</p>")
        # A notebook would otherwise typeset the text between two dollar signs.
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def as_latex(self) -> str:
        """Return LaTeX, which needs the ``booktabs`` package."""
        pairs = [[f"{name}:", value] for name, value in self.facts.items()]
        facts = [left + right for left, right in _side_by_side(pairs, ["", ""])]
        parts = [_latex_table(self.title, "lrlr", facts)]
        for table in self.tables:
            if cells := table.cells():
                layout = "l" + "r" * table.frame.shape[1]
                parts.append(_latex_table(table.title, layout, cells[:1], cells[1:]))
            parts.append(_latex(table.footer))
        for heading, remarks in self._remarks():
            parts.append(" \\newline\n".join([rf"\noindent {heading}:", *map(_latex, remarks)]))
        return "\n\n".join(filter(None, parts)) + "\n"

    def as_csv(self) -> str:
        """Return CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        rows = [[self.title], *map(list, self.facts.items())]
        for table in self.tables:
            lines = [[table.title], *table.cells(), [table.footer]]
            rows += [[], *(line for line in lines if any(line))]
        for heading, remarks in self._remarks():
            rows += [[], [heading], *([remark] for remark in remarks)]
        output = io.StringIO()
        csv.writer(output, lineterminator="\n").writerows(map(_inert, row) for row in rows)
        return output.getvalue()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _remarks(self) -> Iterator[tuple[str, list[str]]]:
        for heading, remarks in [("Notes", self.notes), ("Warnings", self.warnings)]:
            if remarks:
                yield heading, [f"[{n}] {remark}" for n, remark in enumerate(remarks, 1)]


def estimates_table(
    estimates: Estimates, alpha: float, heading: str, marks: dict[int, str] | None = None
) -> Table:
    """Lay estimates out as statsmodels does, without the columns that would be empty."""
    letter = "t" if estimates.use_t else "z"
    tests = [letter, f"P>|{letter}|"]
    frame = estimates.tidy(alpha)
    frame.columns = [heading, "std err", *tests, f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    frame = frame.loc[:, frame.notna().any() | (frame.columns == heading)]
    marks = marks or {}
    names = [f"{n} ({marks[j]})" if j in marks else n for j, n in enumerate(estimates.names)]
    return Table(frame.set_axis(names), formats=dict.fromkeys(tests, ".3f"))


def number(value: float, style: str | None = None) -> str:
    """Write a number in at most ten characters, or a dash for NaN."""
    if np.isnan(value):
        return "-"
    size = abs(value)
    if size >= 1e7 or (style is None and 0 < size < 1e-3):
        return f"{value:.2e}"
    decimals = 5 if 0 < size < 0.01 else 4 if size < 1e3 else 2 if size < 1e5 else 0
    return format(value, "z" + (style or f".{decimals}f"))  # "z" prints -0.000 as 0.000.


def as_line(label: Any) -> str:
    """Write any label as one line of text."""
    if isinstance(label, tuple):
        return ", ".join(map(as_line, label))
    if isinstance(label, pd.Timestamp) and label == label.normalize():
        label = label.date()
    return " ".join(str(label).split())


def clipped(text: str) -> str:
    """Cut text down to what a cell of a table has room for."""
    return text if len(text) <= LONGEST_CELL else text[: LONGEST_CELL - 3] + "..."


def _wrap(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _side_by_side(items: list[Any], filler: Any) -> Iterator[tuple[Any, Any]]:
    half = (len(items) + 1) // 2
    return zip_longest(items[:half], items[half:], fillvalue=filler)


def _fact_lines(facts: dict[str, str]) -> list[str]:
    half = WIDTH // 2 - GAP
    short, long = [], []
    for name, value in facts.items():
        value, room = as_line(value), half - len(name) - 1
        if len(value) < room:
            short.append(f"{name}:{value:>{room}}")
        else:
            long += _wrap(f"{name}: {value}", " " * 4)
    return long + [left + " " * 2 * GAP + right for left, right in _side_by_side(short, "")]


def _table_lines(cells: list[list[str]]) -> list[str]:
    """Lay a table out, in several bands of columns if it is too wide for one."""
    if not cells:
        return []
    names, *columns = zip(*cells, strict=True)
    name_width = max(map(len, names))
    room = WIDTH - min(name_width, LEAST_NAME_WIDTH)
    bands: list[list[list[str]]] = [[]]
    for column in columns:
        cut = [clipped(cell) for cell in column]
        width = max(map(len, cut)) + GAP
        if width + sum(len(other[0]) for other in bands[-1]) > room:
            bands.append([])
        bands[-1].append([cell.rjust(width) for cell in cut])

    lines = []
    for band in bands:
        spare = WIDTH - sum(len(column[0]) for column in band)
        padding = " " * min(max(spare - name_width, 0) // max(len(band), 1), 2 * GAP)
        width = spare - len(padding) * len(band) if len(band) > 3 else min(spare, name_width)
        for row, name in enumerate(names):
            if len(name) > width:
                lines += _wrap(name, " " * GAP)
                name = ""
            lines.append(name.ljust(width) + "".join(padding + column[row] for column in band))
            if row == 0:
                lines.append("-" * WIDTH)
        lines.append("")
    return lines[:-1]


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def _html_row(cells: list[str], tag: str) -> str:
    return _tag("th", cells[0]) + "".join(_tag(tag, cell) for cell in cells[1:])


def _html_table(title: str, rows: list[str]) -> str:
    caption = _tag("caption", title) if title else ""
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table class="simpletable">{caption}\n{body}\n</table>'


def _latex_table(title: str, layout: str, *parts: list[list[str]]) -> str:
    """Centre a table under its title, with a rule between its `parts`."""
    lines = [rf"\textbf{{{_latex(title)}}}\par\smallskip"] if title else []
    if any(parts):
        blocks = [
            "\n".join(" & ".join(map(_latex, row)) + r" \\" for row in rows) for rows in parts
        ]
        lines += [rf"\begin{{tabular}}{{{layout}}}", r"\toprule", "\n\\midrule\n".join(blocks)]
        lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join([r"\begin{center}", *lines, r"\end{center}"])


def _latex(text: str) -> str:
    return as_line(text).translate(str.maketrans(LATEX))  # type: ignore[arg-type]


def _inert(cell: str) -> str:
    is_formula = re.match(r"\s*[-+=@]", cell) and not re.fullmatch(r"-[\d.]*(e[-+]\d+)?", cell)
    return "'" + cell if is_formula else cell
