"""Writes tools.parquet from tools.jsonl, as pyarrow stores chats."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

rows = [json.loads(line) for line in open("tools.jsonl", encoding="utf-8")]
pq.write_table(pa.Table.from_pylist(rows), "tools.parquet", row_group_size=2, store_schema=False, write_statistics=False)
