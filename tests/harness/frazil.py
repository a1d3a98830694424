"""A Frazil server that can be stopped, killed and started again on the same directory and ports."""

import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import requests

from harness.database import Database
from harness.lake import Lake
from harness.process import HOST, Process, free_port


def binary(name: str = "frazil") -> Path:
    """One of the workspace's programs: FRAZIL_BIN or FRAZIL_SLT_BIN, or else the dev build."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    target = Path(os.environ.get("CARGO_TARGET_DIR") or cache / "frazil" / "target")
    variable = name.upper().replace("-", "_") + "_BIN"
    path = Path(os.environ.get(variable) or target / "debug" / name)
    assert path.is_file(), f"{path} is missing: run `make build`, or set {variable}"
    return path.resolve()


def run(*words, env: Mapping[str, str] | None = None, status: int = 0) -> str:
    """What a command of Frazil's prints."""
    command = ["env", *(f"{name}={value}" for name, value in (env or {}).items()), binary(), *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


class Frazil(Database):
    """`flags`, `env` and `launcher`, a command to run it under, apply to every start."""

    def __init__(
        self, directory: Path, *flags: str, env: Mapping[str, str] | None = None, host: str = HOST
    ):
        self.host, self.port, self.http_port = host, free_port(), free_port()
        super().__init__(f"postgresql://root@{host}:{self.port}/dev")
        self.http_url = f"http://{host}:{self.http_port}"
        self.data_dir, self.log_path = directory / "data", directory / "frazil.log"
        self.flags, self.env = list(flags), dict(env or {})
        self.process: Process | None = None
        self.launcher: list = []
        self.authority: Path | None = None
        self.lake = Lake(f"{self.http_url}/iceberg", namespace="public")

    def spawn(self, env: Mapping[str, str] | None = None) -> Process:
        """Launches the server without waiting for it. `env` is for this launch alone."""
        assert not self.is_running(), "the server is running already"
        self.disconnect()
        command = [binary(), "serve", "--data-dir", self.data_dir, *self.flags]
        command += ["--listen", f"{self.host}:{self.port}"]
        command += ["--http", f"{self.host}:{self.http_port}"]
        self.process = Process(
            [*self.launcher, *command], self.log_path, {**self.env, **(env or {})}
        )
        return self.process

    def start(self, env: Mapping[str, str] | None = None) -> None:
        self.spawn(env).wait_until(self.is_ready)

    def is_ready(self) -> bool:
        return self.get("/readyz")[0] == 200

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        return self.process.stop(signal.SIGTERM)

    def kill(self) -> None:
        if self.process is not None:
            self.process.stop(signal.SIGKILL)
        self.disconnect()

    def restart(self, env: Mapping[str, str] | None = None) -> None:
        """`kill -9`, then start."""
        self.kill()
        self.start(env)

    def is_running(self) -> bool:
        return self.process is not None and self.process.is_running()

    def get(self, path: str) -> tuple[int, str]:
        reply = self.request("GET", path)
        return reply.status_code, reply.text

    def request(self, method: str, path: str, **settings) -> requests.Response:
        settings = {"timeout": 60, "verify": self.authority or True, **settings}
        return requests.request(method, self.http_url + path, **settings)

    def as_user(self, name: str, password: str = "", database: str = "dev") -> Database:
        login = ":".join(quote(part, safe="") for part in (name, password))
        return Database(f"postgresql://{login}@{self.host}:{self.port}/{database}")

    def metrics(self) -> dict[str, float]:
        """Each sample, by its name and labels."""
        status, text = self.get("/metrics")
        assert status == 200, text
        samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def refusal_to_start(self) -> str:
        """What it prints as it refuses to start."""
        process = self.spawn()
        assert process.wait() == 1
        assert "panicked" not in process.output()
        return process.output()

    def log(self) -> str:
        """What every launch so far has printed."""
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""
