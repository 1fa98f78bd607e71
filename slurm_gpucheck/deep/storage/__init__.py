"""What runs on a node in `storage` and `ingest`."""
