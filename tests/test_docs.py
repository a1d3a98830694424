"""The SQL in the guides runs, and psql prints what they say that it prints.

Each page is one session on a new server. A `sql` block prints the `text` block straight after it,
or nothing if there is none.
"""

import re
import subprocess
from pathlib import Path

import pytest

from harness import eventually
from harness.process import install

DOCS = Path(__file__).parent.parent / "docs"
EXAMPLE = re.compile(r"^```sql\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
PAGES = [DOCS / f"{name}.md" for name in ("quick-start", "security", "streaming")]
PAGES += sorted(DOCS.glob("streaming/*.md"))
SEPARATOR = "-- next example --"


def printed_by(url, examples):
    """What psql prints for each of the examples."""
    command = [install("postgres") / "psql", "--no-psqlrc", "--quiet", "--pset=footer=off", url]
    script = f"\\echo {SEPARATOR}\n".join(examples)
    done = subprocess.run(
        command, input=script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return [trimmed(output) for output in done.stdout.split(SEPARATOR)]


def trimmed(text):
    return "\n".join(line.rstrip() for line in text.splitlines()).strip("\n")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```sql" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_print_what_the_page_shows(frazil, page):
    examples, shown = zip(*EXAMPLE.findall(page.read_text()), strict=True)
    for sql, printed, text in zip(examples, printed_by(frazil.url, examples), shown, strict=True):
        assert printed == trimmed(text), sql


def test_the_reference_lists_the_system_tables_as_they_are(frazil):
    reference = (DOCS / "streaming" / "reference.md").read_text()
    listed = re.findall(r"^\| `frazil\.(\w+)` \| ([^:|]*)", reference, re.M)
    actual = frazil.rows("""
        SELECT table_name::text, array_agg(column_name::text ORDER BY ordinal_position)
        FROM information_schema.columns WHERE table_schema = 'frazil' GROUP BY 1
    """)
    assert {table: re.findall(r"\w+", columns) for table, columns in listed} == dict(actual)


def test_the_readme_s_pipeline_runs(frazil, topic):
    ((sql, _),) = EXAMPLE.findall((DOCS.parent / "README.md").read_text())
    frazil.execute(
        sql.replace("localhost:9092", topic.brokers).replace("'orders'", f"'{topic.name}'")
    )
    topic.send([{"product_id": 1, "quantity": 2, "unit_price": 3, "created_at": "2025-01-01"}])
    eventually(lambda: frazil.rows("SELECT total FROM revenue") == [(6,)])


def test_every_metric_is_listed():
    source = (DOCS.parent / "server" / "src" / "http" / "metrics.rs").read_text()
    served = set(re.findall(r'\(\s*"([a-z_]+)",', source)) - {"node"}  # a label
    rows = re.findall(r"^\| (`[^|]*)", (DOCS / "monitoring.md").read_text(), re.M)
    assert {name.removesuffix("_total") for name in re.findall(r"\w+", str(rows))} == served
