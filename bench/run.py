"""Measures Frazil beside its peers, and fails if a figure misses its bound."""

import argparse
import sys

import cluster
import freshness
import logistics
import nexmark
import orders
import pipelines
import scaling
import serving
import tpch
from common import Setup, built_programs, positive, report

PARTS = {
    "nexmark": nexmark.measure,
    "json": pipelines.measure,
    "iceberg": orders.measure,
    "workers": scaling.measure_workers,
    "serving": serving.measure,
    "kafka": freshness.measure,
    "state": scaling.measure_large_state,
    "growth": scaling.measure_growth,
    "views": scaling.measure_views,
    "delta": logistics.measure,
    "tpch": tpch.measure,
    "cluster": cluster.measure,
    "return": cluster.measure_return,
    "latency": cluster.measure_writes,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--queries", nargs="+", default=[], help="of the one part that is run")
    parser.add_argument("--events", type=positive, default=10_000_000)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument(
        "--patience", type=float, default=12, help="seconds after which no further round begins"
    )
    parser.add_argument("--profile", choices=["debug", "release"], default="release")
    args = parser.parse_args()

    programs, figures = built_programs(args.profile), []
    setup = Setup(programs, args.events, args.rounds, args.queries, args.patience)
    for name in args.only:
        print(f"\n{name}", flush=True)
        figures += PARTS[name](setup)
    return report(figures)


if __name__ == "__main__":
    sys.exit(main())
