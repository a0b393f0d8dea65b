"""Tables as CSV and Excel files, in which text never becomes a formula."""

from __future__ import annotations

import csv
import io
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from benchhound.report import words

Cell = str | float | None
Table = tuple[Sequence[str], Iterable[Sequence[Cell]]]  # the header, empty for a sheet with none, and the rows

_FORMULA_STARTS = ("=", "+", "-", "@")
EXCEL_ROWS, EXCEL_COLUMNS = 1_048_576, 16_384
_VERDICT_FILLS = {"fail": "#ffc7ce", "inconclusive": "#ffeb9c", "pass": "#c6efce"}


class Faulty(float):
    """A number that a workbook shows in red."""


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Iterator[str]:
    """CSV has no types, so text that a spreadsheet would calculate gets a leading apostrophe."""
    for row in itertools.chain([header], rows):
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(_inert(cell) if isinstance(cell, str) else cell for cell in row)
        yield line.getvalue()


def to_excel(sheets: Mapping[str, Table]) -> bytes:
    """A workbook with one sheet for each name. What does not fit on a sheet continues on another."""
    import xlsxwriter

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"constant_memory": True}) as book:
        for name, (header, rows) in sheets.items():
            for number, (own_header, own_rows) in enumerate(_pages(header, list(rows)), 1):
                _add_sheet(book, name if number == 1 else f"{name} {number}", own_header, own_rows)
    return buffer.getvalue()


def xml_text(text: object) -> str:
    """Without the characters that XML cannot hold, even escaped."""
    return words.plain(text).replace("\ufffe", "").replace("\uffff", "")


def _inert(text: str) -> str:
    text = words.plain(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _pages(header: Sequence[str], rows: list[Sequence[Cell]]) -> Iterable[tuple[Sequence[str], list[Sequence[Cell]]]]:
    """Each repeats the header and the first column."""
    for top in range(0, len(rows) or 1, EXCEL_ROWS - 1):
        own = rows[top : top + EXCEL_ROWS - 1]
        if len(header) <= EXCEL_COLUMNS:
            yield header, own
            continue
        for left in range(1, len(header), EXCEL_COLUMNS - 1):
            span = slice(left, left + EXCEL_COLUMNS - 1)
            yield [header[0], *header[span]], [[row[0], *row[span]] for row in own]


def _add_sheet(book: Any, name: str, header: Sequence[str], rows: list[Sequence[Cell]]) -> None:
    sheet = book.add_worksheet(name)
    bold = book.add_format({"bold": True, "bottom": 1})
    fills = {verdict: book.add_format({"bg_color": fill}) for verdict, fill in _VERDICT_FILLS.items()}
    for column, title in enumerate(header):
        texts = [title, *(cell for row in rows[:100] if isinstance(cell := row[column], str))]
        sheet.set_column(column, column, min(70, max(8, *map(len, texts)) + 3))
        _write_text(sheet, 0, column, title, bold)
    for line, row in enumerate(rows, bool(header)):
        for column, cell in enumerate(row):
            if isinstance(cell, str):
                is_verdict = header and header[column] == "verdict"
                _write_text(sheet, line, column, cell, fills.get(cell) if is_verdict else None)
            elif isinstance(cell, bool):
                sheet.write_boolean(line, column, cell)
            elif cell is not None and math.isfinite(cell):
                sheet.write_number(line, column, cell, fills["fail"] if isinstance(cell, Faulty) else None)
            elif cell is not None:
                sheet.write_string(line, column, str(cell))
    if header:
        sheet.freeze_panes(1, 1)
        sheet.autofilter(0, 0, len(rows), len(header) - 1)


def _write_text(sheet: Any, line: int, column: int, text: str, style: Any) -> None:
    text = xml_text(text)
    # XlsxWriter takes a string of this shape for its own markup, and would put it in the file unescaped.
    if text.startswith("<r>") and text.endswith("</r>"):
        text += " "
    sheet.write_string(line, column, text, style)
