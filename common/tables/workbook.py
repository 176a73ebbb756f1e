"""The sheets of an Excel workbook as rows of text, the way that they look on screen."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from common.errors import Refused
from common.tables.cells import at_line, clean
from common.tables.source import TREE_LIMITS, Source

WIDEST = 100
# A workbook is unpacked in memory, so it gets a tree's allowance whatever it holds.
_check_unpacked = TREE_LIMITS.check_unpacked

Records = list[tuple[int, list[str]]]


def read_sheets(source: Source, most: int | None = None) -> dict[str, Records]:
    """The rows of each visible sheet that are not empty, with their numbers."""
    import openpyxl  # slow to import, and most files are text

    try:
        with source.open() as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which we don't read
            _check_unpacked(sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            values = openpyxl.load_workbook(file, read_only=True, data_only=True)
            formulas = openpyxl.load_workbook(file, read_only=True)
            return {
                sheet.title: list(islice(_records(sheet, formulas[sheet.title], source), most))
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            }
    except Refused:
        raise
    except Exception as error:  # a damaged workbook can fail in the zip, XML or openpyxl layer, in any way
        raise Refused("This is not an Excel workbook that can be read. Save it as .xlsx or CSV.") from error


def _records(values: Any, formulas: Any, source: Source) -> Iterator[tuple[int, list[str]]]:
    values.reset_dimensions()  # other programs often state them wrongly
    formulas.reset_dimensions()
    count = 0
    rows = zip(values.iter_rows(max_col=WIDEST), formulas.iter_rows(max_col=WIDEST), strict=True)
    for number, (row, formula_row) in enumerate(rows, 1):
        if number > 2**20:
            raise ValueError("more rows than Excel has")
        cells = [_text(cell) if cell.value is not None else "" for cell in row]
        for cell, formula in zip(row, formula_row, strict=True):
            if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                problem = f"the formula in {formula.coordinate} has no saved result"
                raise at_line(number, f"{problem}. Open the workbook in Excel and save it again.")
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            count += 1
            source.limits.check_rows(count)
            yield number, cells


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return clean(str(value))
    number = Decimal(f"{value:.15g}")  # Excel's own precision, which drops the noise of binary fractions
    is_percent = "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
    text = f"{(number * 100 if is_percent else number).normalize():f}"
    if re.search(r"\.\d{3}$", text):
        text += "0"  # so that 1.234 can't be taken for a thousand and more
    return text + "%" * is_percent
