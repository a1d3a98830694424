"""Starts Frazil and the systems around it, each on loopback and on ports of its own."""

from harness.cluster import Cluster
from harness.database import Database
from harness.frazil import Frazil, binary
from harness.kafka import Kafka, Topic
from harness.lake import Lake, SeaweedFS
from harness.postgres import Postgres
from harness.process import HOST, Process, free_port, http_get
from harness.support import assert_same_rows, difference, eventually, unique_name, with_options

__all__ = [
    "HOST",
    "Cluster",
    "Database",
    "Frazil",
    "Kafka",
    "Lake",
    "Postgres",
    "Process",
    "SeaweedFS",
    "Topic",
    "assert_same_rows",
    "binary",
    "difference",
    "eventually",
    "free_port",
    "http_get",
    "unique_name",
    "with_options",
]
