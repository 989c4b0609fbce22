"""Parquet, with the columns of the CSV and their proper types."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from bpdsl.errors import import_extra
from bpdsl.inference.results import Result
from bpdsl.report.output import Output, Page
from bpdsl.report.sheets import Columns, Sheet, header, page_sheet, result_sheets
from bpdsl.report.summary import facts


def require() -> Any:
    return import_extra("pyarrow.parquet", "parquet", "writing Parquet")


def write_result(result: Result, output: Output) -> None:
    _write(result_sheets(result, output.ranked), output, {"bpdsl": json.dumps(facts(result))})


def write_batch(pages: Iterable[Page], output: Output) -> None:
    _write(map(page_sheet, pages), output, None)


def _write(sheets: Iterable[Sheet], output: Output, metadata: dict[str, str] | None) -> None:
    parquet = require()
    import pyarrow

    with ExitStack() as stack:
        writer = None
        for sheet in sheets:
            arrays = [array for columns in sheet for array in _arrays(columns)]
            table = pyarrow.table(arrays, names=header(sheet), metadata=metadata)
            writer = writer or stack.enter_context(parquet.ParquetWriter(output.file, table.schema))
            if len(table):
                writer.write_table(table)


def _arrays(columns: Columns) -> Iterator[Any]:
    import pyarrow

    original = columns.original
    if isinstance(original, pyarrow.Array) or (isinstance(original, np.ndarray) and original.dtype != object):
        yield pyarrow.array(original)
        return
    for index, values in enumerate(np.ascontiguousarray(columns.values.T)):
        if columns.kind == "number":
            yield pyarrow.array(values, mask=~np.isfinite(values))
        elif columns.kind == "flag":
            yield pyarrow.array(values > 0, mask=values < 0)
        elif columns.kind == "text":
            yield pyarrow.array(values, pyarrow.string())
        elif columns.kind == "label":
            yield pyarrow.array(columns.labels, pyarrow.string()).take(pyarrow.array(values))
        else:
            domain = columns.domains[index]
            states = pyarrow.array(domain.values if domain.is_numeric else domain.labels)
            yield states.take(pyarrow.array(values, mask=values < 0))
