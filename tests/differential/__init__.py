"""The tables, random writes and views of test_differential.py."""
