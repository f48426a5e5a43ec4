"""A Hugging Face Hub on loopback, for testing pipelines offline. See docs/testing.md."""

from .local_hub import LocalHub
from .records import CommitRecord, Fault, LocalHubError, RequestRecord, Stats

__all__ = ["CommitRecord", "Fault", "LocalHub", "LocalHubError", "RequestRecord", "Stats"]
