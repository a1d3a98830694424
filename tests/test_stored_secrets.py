"""No secret is on disk in the clear, in a new directory or in one of format 1.

`formats/1.tar.gz` is the directory that `formats/1.sql` left under format 1, after a `kill -9`.
"""

import tarfile
from pathlib import Path

from harness import eventually
from harness.database import refusal

FORMATS = Path(__file__).parent / "formats"
KEY = {"FRAZIL_SECRET_KEY": "a key from outside the directory"}


def holders(directory: Path, text: str) -> list[Path]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


def test_secrets_passwords_and_options_are_encrypted(frazil, topic):
    options = {"topic": "${name}", "properties.client.id": "third-hidden"}
    frazil.execute(f"""
        CREATE SECRET name WITH (backend = 'meta') AS '{topic.name}';
        CREATE SECRET unused WITH (backend = 'meta') AS 'first-hidden';
        CREATE USER ann PASSWORD 'second-hidden';
        CREATE TABLE t (n int) {topic.source_clause(options)};
        CREATE TABLE plain (v text); INSERT INTO plain VALUES ('in-the-clear')
    """)
    frazil.kill()
    assert holders(frazil.data_dir, "in-the-clear")
    assert holders(frazil.data_dir, "-hidden") == holders(frazil.data_dir, "SCRAM") == []
    assert (frazil.data_dir / "secret.key").stat().st_mode & 0o777 == 0o600

    # A key from outside takes the place of the directory's own.
    frazil.start(KEY)
    assert not (frazil.data_dir / "secret.key").exists()
    frazil.kill()
    for env in ({}, {"FRAZIL_SECRET_KEY": "some other key of that length"}):
        frazil.env = env
        assert "encrypted with another secret key" in frazil.refusal_to_start()
    frazil.start(KEY)
    topic.send([{"n": 1}])
    eventually(lambda: frazil.rows("SELECT n FROM t") == [(1,)])


def test_format_1_opens_whole(new_frazil):
    frazil = new_frazil(start=False)
    with tarfile.open(FORMATS / "1.tar.gz") as archive:
        for member in archive:
            (frazil.data_dir / member.name).parent.mkdir(parents=True, exist_ok=True)
            (frazil.data_dir / member.name).write_bytes(archive.extractfile(member).read())
    assert holders(frazil.data_dir, "kept-hidden")
    frazil.start()
    assert (frazil.data_dir / "FORMAT").read_text() == "2\n"
    assert holders(frazil.data_dir, "kept-hidden") == []

    frazil.execute("INSERT INTO shop.orders (customer, amount) VALUES (1, 0.25); CREATE USER ann")
    frazil.restart()
    assert frazil.rows("SELECT id FROM shop.orders ORDER BY id")[:3] == [(1,), (2,), (3,)]
    spent = frazil.text_rows("SELECT * FROM spent ORDER BY name")
    assert spent == [("Ada", "3", "30.75", "20.50"), ("Ben", "1", "7.00", "7.00")]
    assert frazil.rows("SHOW SECRETS") == [("token",)]
    assert frazil.value("SHOW default_on_conflict") == "overwrite"
    with frazil.as_user("ann") as ann:
        assert ann.value("SELECT twice(2)") == 4
        assert refusal(ann, "TABLE spent").startswith("42501")
