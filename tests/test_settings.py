"""Flags, variables, the file of settings, and logs."""

import json

import pytest


def test_a_flag_beats_a_variable_which_beats_the_file(new_frazil, tmp_path):
    def limit():
        server.restart()
        return server.value("SHOW max_connections")

    file = tmp_path / "frazil.toml"
    file.write_text('Max_Connections = 11\nmemory-limit = "300MiB"\nexpose-env = ["A", "B"]\n')
    server = new_frazil("--config", file, start=False)
    assert limit() == "11"
    assert server.metrics()["frazil_memory_limit_bytes"] == 300 << 20
    server.env["FRAZIL_MAX_CONNECTIONS"] = "12"
    assert limit() == "12"
    server.flags += ["--max-connections", "13"]
    assert limit() == "13"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("max-conections = 5", 'perhaps you meant "max-connections"'),
        ("workers = 1\nWORKERS = 2", "is set twice"),
        ("workers = 1.5", '"workers" must be'),
        ("workers = 'many'", "'many' for '--workers"),
        ("workers: 1", "line 1"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(new_frazil, tmp_path, text, complaint):
    (tmp_path / "frazil.toml").write_text(text)
    server = new_frazil(env={"FRAZIL_CONFIG": str(tmp_path / "frazil.toml")}, start=False)
    assert server.spawn().wait() in (1, 2)
    assert complaint in server.log() and not server.data_dir.exists()


def test_logs_in_json_keep_a_users_text_in_one_field(new_frazil):
    server = new_frazil("--log-format", "json", env={"FRAZIL_ROOT_PASSWORD": "hush-hush"})
    assert server.request("GET", "/", auth=('eve"\n{}', "guess")).status_code == 401
    assert server.stop() == 0
    lines = [json.loads(line) for line in server.log().splitlines()]
    assert all({"timestamp", "level", "message"} <= set(line) for line in lines)
    assert [line["level"] for line in lines if "eve" in line.get("user", "")] == ["WARN"]
    assert lines[-1]["message"] == "stopped" and "hush" not in server.log()
