"""Types without I/O: the Arrow types that Spark accepts, `datasets` features, conforming batches, and predicates."""
