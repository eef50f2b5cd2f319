"""Rows as the bytes of a table."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq


def table(rows, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **dialect)
    writer.writerow(name.title() for name in rows[0])
    for row in rows:
        writer.writerow(v if isinstance(v, str) else json.dumps(v) for v in row.values())
    return out.getvalue().encode()


def parquet(rows, **options):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows) if isinstance(rows, list) else rows, out, **options)
    return out.getvalue()
