"""Random queries must give on Frazil what they give on Postgres. See generator/."""

from contextlib import closing

from generator.compare import SAME_ROWS, SKIPPED_OVERFLOW, Comparison


def test_generated_queries_agree_with_postgres(frazil, postgres, pytestconfig):
    queries = pytestconfig.option.queries
    with closing(Comparison(frazil, postgres, pytestconfig.option.seed)) as comparison:
        comparison.run(queries)
    assert not comparison.failures()
    assert comparison.outcomes[SKIPPED_OVERFLOW] <= queries * 0.005
    assert comparison.outcomes[SAME_ROWS] >= queries * 0.9
