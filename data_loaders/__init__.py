"""Users' files -> sharded Parquet dataset -> batches. Also owns storage and the user-error type."""
