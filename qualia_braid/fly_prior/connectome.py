"""Builds a fly prior from type-level connectome tables.

    types.csv        type, dimorphism, total_in
    type_edges.csv   post_type, weight (read only when there is no total_in)

Other columns are ignored, and so are the rows of types that are not coupled.
"""

import csv
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from qualia_braid.fly_prior.prior import CellType, FlyPrior
from qualia_core.errors import QualiaError

MAX_LINES_ABOVE_HEADER = 20
MAX_TABLE_BYTES = 256 << 20


@dataclass(frozen=True)
class _Row:
    where: str
    cells: dict[str, str]

    def synapses(self, column: str) -> float:
        text = self.cells[column]
        # Counts are integers, so 205,511 and 205.511 both mean 205511. But 205.000 could be 205.
        if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
            raise QualiaError(f"{self.where}: {column} {text!r} is ambiguous: write plain digits")
        if re.fullmatch(r"[1-9]\d{0,2}([.,'’\s])\d{3}(\1\d{3})*([.,]00?)?", text):
            return float(re.sub(r"[.,]00?$|\D", "", text))
        try:
            count = float(text.replace(",", "."))
        except ValueError:
            count = -1.0
        if count < 0 or not count.is_integer():
            raise QualiaError(f"{self.where}: {column} is {text!r:.40}, not a count of synapses")
        return count


def build_prior(source: Path, names: Sequence[str]) -> FlyPrior:
    """Build a prior from the named types. `source` is a `types.csv` or its folder."""
    table = source / "types.csv" if source.is_dir() else source
    rows: dict[str, _Row] = {}
    for row in _rows(table, ("type", "dimorphism")):
        first = rows.setdefault(name := row.cells["type"], row)
        if name in names and first.cells != row.cells:
            raise QualiaError(f"{row.where}: {name!r} is listed again, with other values")
    for name in names:
        if name not in rows:
            close = difflib.get_close_matches(name, rows)
            hint = f" (the closest are {', '.join(map(repr, close))})" if close else ""
            raise QualiaError(f"{table} has no type {name!r}{hint}: choose types with --type")

    if all("total_in" in rows[name].cells for name in names):
        strengths = {name: rows[name].synapses("total_in") for name in names}
    elif (edges := table.with_name("type_edges.csv")).exists():
        strengths = dict.fromkeys(names, 0.0)
        for edge in _rows(edges, ("post_type", "weight")):
            if edge.cells["post_type"] in strengths:
                strengths[edge.cells["post_type"]] += edge.synapses("weight")
    else:
        raise QualiaError(f"{table} has no total_in column, and no {edges.name} beside it")
    try:
        return FlyPrior(
            tuple(CellType(n, strengths[n], rows[n].cells["dimorphism"].lower()) for n in names)
        )
    except ValueError as error:
        raise QualiaError(f"{table}: {error}") from error


def _rows(path: Path, required: tuple[str, ...]) -> Iterator[_Row]:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise QualiaError(f"{path} is over {MAX_TABLE_BYTES >> 20} MiB")
        with path.open(encoding="utf-8-sig", newline="") as file:
            for delimiter in ",;\t":
                file.seek(0)
                reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
                headers = (_column_names(row) for row in islice(reader, MAX_LINES_ABOVE_HEADER))
                if header := next((h for h in headers if set(required) <= set(h)), None):
                    break
            else:
                raise QualiaError(f"{path} has no header with {' and '.join(required)}")
            for row in reader:
                where = f"{path}, line {reader.line_num}"
                cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
                if any(cells[len(header) :]):
                    raise QualiaError(f"{where} has more cells than the header: quote its commas")
                yield _Row(where, dict(zip(header, cells, strict=False)))
    except OSError as error:
        raise QualiaError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeError, csv.Error) as error:
        raise QualiaError(f"cannot read {path}: save it as CSV in UTF-8 ({error})") from error


def _column_names(row: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in row]
