"""Who gets in: passwords, tokens and TLS on both ports, and pages on other sites."""

import json
import shutil
import socket
import subprocess

import psycopg
import pytest
import requests
import trustme
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import OAuthError, UnauthorizedError

from harness import HOST, Process, binary, eventually
from harness.process import install

ROOT = ("root", "the root's pässword")
ANN = ("ann", "a:b c")
WHO = {"sql": "SELECT current_user"}


@pytest.fixture
def guarded(new_frazil):
    server = new_frazil(env={"FRAZIL_ROOT_PASSWORD": ROOT[1]})
    server.url = server.as_user(*ROOT).url
    server.execute(f"CREATE USER ann PASSWORD '{ANN[1]}'; CREATE USER bob")
    return server


def turned_away(database, **settings) -> str:
    with pytest.raises(psycopg.OperationalError) as refused:
        database.connect(**settings)
    return str(refused.value)


def basic(login):
    return tuple(part.encode() for part in login)


def user_of(reply) -> str:
    assert reply.status_code == 200, reply.text
    return reply.json()["results"][0]["rows"][0][0]


def token_of(server, login):
    form = {"grant_type": "client_credentials", "client_id": login[0], "client_secret": login[1]}
    return server.request("POST", "/iceberg/v1/oauth/tokens", data=form)


def test_a_password_is_proved_by_scram(guarded):
    for login in (ROOT, ANN):
        with guarded.as_user(*login).connect(require_auth="scram-sha-256") as connection:
            assert connection.execute("SELECT current_user").fetchone() == (login[0],)
    assert "no password supplied" in turned_away(guarded.as_user("root"))


@pytest.mark.parametrize("name", ["root", "ann", "bob", "nobody"])
def test_a_wrong_password_tells_nothing_of_the_user(guarded, name):
    message = f'password authentication failed for user "{name}"'
    assert message in turned_away(guarded.as_user(name, "guess"))
    reply = guarded.request("POST", "/sql", json=WHO, auth=(name, "guess"))
    assert (reply.status_code, reply.json()["error"]["message"]) == (401, message)


def test_a_password_is_asked_for_even_while_root_has_none(frazil):
    frazil.execute("CREATE USER ann PASSWORD 'hers'; CREATE USER bob; CREATE ROLE team")
    assert "authentication failed" in turned_away(frazil.as_user("ann", "guess"))
    assert "not permitted to log in" in turned_away(frazil.as_user("team"))
    with frazil.as_user("bob") as bob:
        assert bob.value("SELECT current_user") == "bob"
    frazil.execute("ALTER USER root PASSWORD 'now closed'")
    assert "no password supplied" in turned_away(frazil.as_user("bob"))


def test_a_password_that_psql_hashes_and_one_that_expires(guarded):
    with guarded.connect() as connection:
        hashed = connection.pgconn.encrypt_password(b"new", b"ann", b"scram-sha-256").decode()
    guarded.execute(f"ALTER USER ann PASSWORD '{hashed}'")
    guarded.as_user("ann", "new").connect().close()
    assert "authentication failed" in turned_away(guarded.as_user(*ANN))
    guarded.execute("ALTER USER ann VALID UNTIL '2001-01-01'")
    assert "authentication failed" in turned_away(guarded.as_user("ann", "new"))


def test_every_route_but_health_asks_who_calls(guarded):
    paths = ["/", "/main.js", "/metrics", "/iceberg/v1/config", "/iceberg/v1/namespaces", "/other"]
    for method, path in [("POST", "/sql"), *(("GET", path) for path in paths)]:
        assert guarded.request(method, path).status_code == 401, path
    assert [guarded.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    assert user_of(guarded.request("POST", "/sql", json=WHO, auth=basic(ROOT))) == "root"
    assert user_of(guarded.request("POST", "/sql", json=WHO, auth=basic(ANN))) == "ann"


def test_a_token_lasts_until_the_password_changes(guarded):
    def use(token):
        headers = {"Authorization": f"Bearer {token}"}
        return guarded.request("POST", "/sql", json=WHO, headers=headers)

    assert token_of(guarded, ("ann", "guess")).status_code == 401
    token = token_of(guarded, ANN).json()["access_token"]
    guarded.restart()
    assert user_of(use(token)) == "ann"
    for at in range(0, len(token) - 1, 3):
        changed = token[:at] + ("1" if token[at] != "1" else "2") + token[at + 1 :]
        assert use(changed).status_code == 401
    guarded.execute("ALTER USER ann PASSWORD 'another'")
    assert use(token).status_code == 401


def test_pyiceberg_logs_in_as_a_user(guarded):
    guarded.execute("""
        ALTER USER ann PASSWORD 'hers';
        CREATE TABLE t (id int PRIMARY KEY) WITH (commit_checkpoint_interval = 1) ENGINE = iceberg;
        INSERT INTO t VALUES (7); GRANT SELECT ON t TO ann
    """)
    with pytest.raises(UnauthorizedError):
        RestCatalog("lake", uri=guarded.lake.uri)
    with pytest.raises(OAuthError):
        RestCatalog("lake", uri=guarded.lake.uri, credential="ann:guess")
    catalog = RestCatalog("lake", uri=guarded.lake.uri, credential="ann:hers")
    eventually(lambda: catalog.table_exists("public.t"))
    eventually(lambda: catalog.load_table("public.t").scan().to_arrow().to_pylist() == [{"id": 7}])


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://shop.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": f"http://{HOST}:1"},
        # A name that has been pointed at this machine.
        {"Host": "shop.example", "Origin": "http://shop.example", "Sec-Fetch-Site": "same-origin"},
    ],
    ids=str,
)
def test_a_page_on_another_site_changes_nothing(frazil, headers):
    for path, body in [
        ("/sql", {"sql": "CREATE TABLE planted (n int)"}),
        ("/iceberg/v1/namespaces", {"namespace": ["planted"]}),
    ]:
        assert frazil.request("POST", path, json=body, headers=headers).status_code == 403
    assert frazil.rows("SHOW TABLES") == []
    assert ("planted",) not in frazil.lake.catalog().list_namespaces()


def test_sql_is_not_taken_from_a_form(frazil):
    plain = {"Content-Type": "text/plain"}
    assert frazil.request("POST", "/sql", data=json.dumps(WHO), headers=plain).status_code == 415


@pytest.fixture
def with_tls(new_frazil, tmp_path):
    authority, files = trustme.CA(), [tmp_path / name for name in ("ca", "chain", "key")]
    identity = authority.issue_cert(HOST)
    pems = authority.cert_pem, identity.cert_chain_pems[0], identity.private_key_pem
    for pem, file in zip(pems, files, strict=True):
        pem.write_to_path(file)
    server = new_frazil("--tls-cert", files[1], "--tls-key", files[2], start=False)
    server.authority, server.http_url = files[0], server.http_url.replace("http", "https")
    return server


def test_tls_on_both_ports(with_tls):
    with_tls.start()
    verified = {"sslmode": "verify-full", "sslrootcert": str(with_tls.authority)}
    # A client that says nothing holds up no other.
    with socket.create_connection((HOST, with_tls.http_port)), with_tls.connect(**verified) as sql:
        assert sql.pgconn.ssl_in_use
        assert len(sql.execute("SELECT repeat('x', 5000000)").fetchone()[0]) == 5_000_000
        assert sql.execute("SELECT length(%s)", ["y" * 5_000_000]).fetchone() == (5_000_000,)
        assert user_of(with_tls.request("POST", "/sql", json=WHO)) == "root"
    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://{HOST}:{with_tls.http_port}/healthz", timeout=30)


def test_a_key_that_does_not_fit_is_named(with_tls):
    trustme.CA().issue_cert(HOST).private_key_pem.write_to_path(with_tls.flags[3])
    assert str(with_tls.flags[3]) in with_tls.refusal_to_start()
    with_tls.flags = with_tls.flags[:2]
    assert "--tls-key" in with_tls.refusal_to_start()


class Island:
    """A network namespace with no way out, in which an address is not loopback."""

    ADDRESS = "192.0.2.1"

    def __init__(self, directory):
        self.directory = directory

    def serve(self, *flags, env=None) -> Process:
        install("namespaces")
        set_up = f'ip link set lo up && ip address add {self.ADDRESS}/32 dev lo && exec "$@"'
        command = ["unshare", "--map-root-user", "--net", "sh", "-c", set_up, "sh", binary()]
        command += ["serve", "--data-dir", self.directory / "data", *flags]
        return Process(command, self.directory / "frazil.log", env)

    def psql(self, server: Process, settings: str = "") -> str:
        server.wait_until(lambda: "listening" in server.output())
        command = [shutil.which("nsenter"), f"--target={server.pid}", "--user", "--net"]
        command += ["--preserve-credentials", install("postgres") / "psql", "-XwAtc", "SELECT 'in'"]
        command += [f"host={self.ADDRESS} port=4566 user=root dbname=dev {settings}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return (done.stdout + done.stderr).strip()


def test_beyond_loopback_it_needs_a_password_or_to_be_told(tmp_path, with_tls):
    island = Island(tmp_path)
    listen = ["--listen", f"{island.ADDRESS}:4566"]
    for flags in (listen, ["--http", "0.0.0.0:4567"]):
        with island.serve(*flags) as server:
            assert server.wait() == 1
            assert "--insecure-no-password" in server.output()
    with island.serve(*listen, "--insecure-no-password") as server:
        assert island.psql(server) == "in"
    with island.serve(*listen, *with_tls.flags, env={"FRAZIL_ROOT_PASSWORD": "open"}) as server:
        assert "no password supplied" in island.psql(server)
        assert "TLS" in island.psql(server, "password=open sslmode=disable")
        assert island.psql(server, "password=open sslmode=require") == "in"
