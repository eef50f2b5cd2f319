"""Writes the Parquet files beside it, which row_file_test.cc reads and damages."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

ROWS = [
    {"messages": [{"role": "user", "parts": [[1, 2], [], None]}, {"role": "é"}], "weight": 0.5},
    {"messages": [], "weight": None},
    {"messages": None, "weight": 2.0},
]

if __name__ == "__main__":
    table = pa.Table.from_pylist(ROWS * 2)
    for name, options in {
        "plain": {"compression": "none"},
        "gzip": {"compression": "gzip", "data_page_version": "2.0", "use_dictionary": False},
    }.items():
        path = Path(__file__).with_name(f"{name}.parquet")
        pq.write_table(table, path, row_group_size=4, store_schema=False, **options)
