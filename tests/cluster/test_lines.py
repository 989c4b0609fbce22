"""Lines that a worker reads apart give the rows that one reader of the whole file gives."""

import gzip
import pickle
import random

import pytest

import bpdsl
from bpdsl.formats.data.batch import Batch
from bpdsl.formats.data.batch_sources import Lines
from tests.cluster.models import LAWN

VARIABLES = bpdsl.compile(LAWN).graph.variables
PLAIN = ["true,a", "false,b", '"true","c,d"', "true", "?,x,y", "", "  ", ",", "true ,e ", '"",""', "\f,g"]
ODD = ['true,"two\nlines"', 'true,"open', 'a"b,"c', '"true" ,f', '"true"x,h', "true,\0"]


def rows_of(path, is_apart):
    def cells(chunk):
        columns = [*chunk.evidence.values(), *(each.text for each in chunk.copied)]
        return [(*own, chunk.errors.get(row)) for row, own in enumerate(zip(*columns, strict=True))]

    try:
        batch = Batch(path, VARIABLES, memory=1600)  # a few rows at a time
        read = pickle.loads(pickle.dumps(batch.line_reader()))
        parts = batch.unsplit(0) if is_apart else batch.chunks()
        chunks = (read("".join(part.lines)) if isinstance(part, Lines) else part for part in parts)
        return [row for chunk in chunks if chunk for row in cells(chunk)]
    except bpdsl.BpdslError as error:
        return str(error)


@pytest.mark.parametrize("header", ["wet,id", '"a\ntitle"\n\nwet,id', "wet"])
@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv", "rows.csv.gz", "rows.txt"])
def test_any_file(tmp_path, header, name):
    path, choose = tmp_path / name, random.Random(0)
    for turn in range(40):
        lines = choose.choices(PLAIN * 3 + ODD * (turn % 2), k=turn)
        text = choose.choice(["\n", "\r\n", "\r"]).join([header, *lines])
        data = (text if "csv" in name else text.replace(",", "\t")).encode()
        path.write_bytes(gzip.compress(data) if name.endswith("gz") else data)
        assert rows_of(path, True) == rows_of(path, False), text


def test_an_ordinary_file_is_left_to_the_workers(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text('"wet","id"\n' + '"true","a"\nfalse,b\n' * 50 + "\n")
    parts = list(Batch(path, VARIABLES, memory=4000).unsplit(0))
    assert {type(part) for part in parts} == {Lines}
    assert len(parts) == 11 and parts[-1].done == 1
