"""`--out FILE.parquet`. pyarrow is slow to import, so nothing imports this package until then."""
