"""Files at an address, such as s3://bucket/readings.zarr, which fsspec reads and writes."""
