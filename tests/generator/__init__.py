"""Random well-typed queries, and their comparison with Postgres. Start at queries.py."""
