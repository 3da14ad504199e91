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

    frame: pd.DataFrame
    title: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)
    footer: str = ""

    def cells(self) -> list[list[str]]:
        """Write the header and then each row, with its label first."""
        columns = [["", *map(_text, self.frame.index)]]
        for name, column in self.frame.items():
            style = self.formats.get(str(name))
            if column.dtype.kind == "f":
                columns.append([_text(name), *(number(value, style) for value in column)])
            else:
                columns.append([_text(name), *map(_text, column)])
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

        def tag(name: str, text: str) -> str:
            return f"<{name}>{html.escape(text)}</{name}>" if text or name[0] == "t" else ""

        def table(title: str, rows: list[str]) -> str:
            body = "\n".join(f"<tr>{row}</tr>" for row in rows)
            return f'<table class="simpletable">{tag("caption", title)}\n{body}\n</table>'

        pairs = [tag("th", f"{name}:") + tag("td", value) for name, value in self.facts.items()]
        parts = [table(self.title, [left + right for left, right in _side_by_side(pairs, "")])]
        for item in self.tables:
            header, *body = item.cells()
            rows = ["".join(tag("th", cell) for cell in header)]
            rows += [tag("th", row[0]) + "".join(tag("td", c) for c in row[1:]) for row in body]
            parts += [table(item.title, rows), tag("p", item.footer)]
        for heading, remarks in self._remarks():
            parts.append(f"<p>{heading}:<br>{'<br>'.join(map(html.escape, remarks))}</p>")
        # A notebook would otherwise typeset the text between two dollar signs.
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def as_latex(self) -> str:
        """Return LaTeX, which needs the ``booktabs`` package."""

        def tabular(title: str, layout: str, rows: list[list[str]], header: bool) -> str:
            lines = [" & ".join(map(_latex, row)) + r" \\" for row in rows]
            lines[1:1] = [r"\midrule"] * header
            top = [r"\begin{center}", *[rf"\textbf{{{_latex(title)}}}\par\smallskip"] * bool(title)]
            top += [rf"\begin{{tabular}}{{{layout}}}", r"\toprule"]
            return "\n".join([*top, *lines, r"\bottomrule", r"\end{tabular}", r"\end{center}"])

        pairs = [[f"{name}:", value] for name, value in self.facts.items()]
        facts = [left + right for left, right in _side_by_side(pairs, ["", ""])]
        parts = [tabular(self.title, "lrlr", facts, header=False)]
        for table in self.tables:
            layout = "l" + "r" * table.frame.shape[1]
            parts += [tabular(table.title, layout, table.cells(), True), _latex(table.footer)]
        for heading, remarks in self._remarks():
            parts.append(" \\newline\n".join([rf"\noindent {heading}:", *map(_latex, remarks)]))
        return "\n\n".join(filter(None, parts)) + "\n"

    def as_csv(self) -> str:
        """Return CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        rows = [[self.title], *map(list, self.facts.items())]
        for table in self.tables:
            rows += [[], *[[table.title]] * bool(table.title), *table.cells()]
            rows += [[table.footer]] * bool(table.footer)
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


def number(value: float, style: str | None = None) -> str:
    """Write a number in at most ten characters, or a dash for NaN."""
    if np.isnan(value):
        return "-"
    size = abs(value)
    if size >= 1e7 or (style is None and 0 < size < 1e-3):
        return f"{value:.2e}"
    decimals = 5 if 0 < size < 0.01 else 4 if size < 1e3 else 2 if size < 1e5 else 0
    return format(value + 0.0, style or f".{decimals}f")  # Adding zero unsigns a negative one.


def _text(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(_text, label))
    if isinstance(label, pd.Timestamp) and label == label.normalize():
        label = label.date()
    return " ".join(str(label).split())


def _wrap(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _side_by_side(items: list[Any], filler: Any) -> Iterator[tuple[Any, Any]]:
    half = (len(items) + 1) // 2
    return zip_longest(items[:half], items[half:], fillvalue=filler)


def _fact_lines(facts: dict[str, str]) -> list[str]:
    half = WIDTH // 2 - GAP
    short, long = [], []
    for name, value in facts.items():
        value, room = _text(value), half - len(name) - 1
        if len(value) < room:
            short.append(f"{name}:{value:>{room}}")
        else:
            long += _wrap(f"{name}: {value}", " " * 4)
    return long + [left + " " * 2 * GAP + right for left, right in _side_by_side(short, "")]


def _table_lines(cells: list[list[str]]) -> list[str]:
    """Lay a table out, in several bands of columns if it is too wide for one."""
    names, *columns = zip(*cells, strict=True)
    if len(names) == 1:
        return []
    name_width = max(map(len, names))
    room = WIDTH - min(name_width, LEAST_NAME_WIDTH)
    bands: list[list[list[str]]] = [[]]
    for column in columns:
        cut = [c if len(c) <= LONGEST_CELL else c[: LONGEST_CELL - 3] + "..." for c in column]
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
            lines += ["-" * WIDTH] * (row == 0)
        lines.append("")
    return lines[:-1]


def _latex(text: str) -> str:
    return _text(text).translate(str.maketrans(LATEX))  # type: ignore[arg-type]


def _inert(cell: str) -> str:
    is_formula = re.match(r"\s*[-+=@]", cell) and not re.fullmatch(r"-[\d.]*(e[-+]\d+)?", cell)
    return "'" + cell if is_formula else cell
