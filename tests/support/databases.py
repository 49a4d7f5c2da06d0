"""Throwaway PostgreSQL and MariaDB servers, started once for each test process.

`postgres_url` and `mariadb_url` give the URL of a new, empty database. `postgres` and `mariadb` give the server.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import OperationalError

PASSWORD = "s3cret/db@pass"
_TEMP = tempfile.gettempdir()  # now, before a test can point it at a private folder


class Server:
    def __init__(self, url, listing):
        self.admin_url = url
        self._listing = listing

    def url(self, database):
        return self.admin_url.set(database=database).render_as_string(hide_password=False)

    def new_database(self):
        name = f"t{uuid.uuid4().hex[:12]}"
        execute(self.admin_url, f"CREATE DATABASE {name}")
        return self.url(name)

    def databases(self):
        return {name for (name,) in execute(self.admin_url, self._listing)}


def execute(url, *statements):
    """Runs and commits each statement, and returns the rows of the last."""
    with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        return [tuple(row) for row in result] if result.returns_rows else []


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@contextmanager
def running_postgres():
    initdb = _program("PostgreSQL", "initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    _driver("psycopg")
    with _home() as (home, user):
        (home / "password").write_text(PASSWORD, encoding="utf-8")
        setup = [initdb, "-D", home / "data", "-U", "tester", "-A", "password", f"--pwfile={home / 'password'}"]
        _run([*setup, "--no-sync", "-E", "UTF8", "--locale=C"], home, user)
        settings = ["fsync=off", "listen_addresses=127.0.0.1", "unix_socket_directories=", "shared_buffers=32MB"]
        command = [initdb.resolve().with_name("postgres"), "-D", home / "data", *(f"--{each}" for each in settings)]
        url = make_url("postgresql+psycopg://tester@127.0.0.1/postgres").set(password=PASSWORD)
        with _serving(command, url, (home, user), signal.SIGQUIT) as url:
            yield Server(url, "SELECT datname FROM pg_database")


@pytest.fixture(scope="session")
def mariadb():
    install, daemon = _program("MariaDB", "mariadb-install-db"), _program("MariaDB", "mariadbd", "/usr/sbin")
    _driver("pymysql")
    with _home() as (home, user):
        common = ["--no-defaults", f"--datadir={home / 'data'}", f"--tmpdir={home}", "--innodb-log-file-size=8M"]
        common += ["--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0", "--debug-no-sync"]
        _run([install, *common, "--skip-test-db"], home, user)
        grant = f"GRANT ALL ON *.* TO tester@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        (home / "init.sql").write_text(grant, encoding="utf-8")
        command = [daemon, *common, f"--socket={home / 'socket'}", f"--init-file={home / 'init.sql'}"]
        command += ["--bind-address=127.0.0.1", "--skip-name-resolve", "--character-set-server=utf8mb4"]
        url = make_url("mysql+pymysql://tester@127.0.0.1/mysql").set(password=PASSWORD)
        with _serving(command, url, (home, user), signal.SIGKILL) as url:
            yield Server(url, "SHOW DATABASES")


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture
def mariadb_url(mariadb):
    return mariadb.new_database()


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def _program(product, name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")]))
    if found is None or os.name != "posix":
        _unavailable(f"{product} is not installed: there is no {name}")
    return Path(found)


def _driver(name):
    try:
        __import__(name)
    except ImportError:
        _unavailable(f"{name} is not installed")


@contextmanager
def _home():
    """A folder, and the user to run as in it. Neither server runs as root, and pytest's folders are private."""
    user = "nobody" if os.geteuid() == 0 else None
    memory = Path("/dev/shm")  # a database is hundreds of files, so this is much quicker
    parent = memory if memory.is_dir() and shutil.disk_usage(memory).free > 2**31 else _TEMP
    with tempfile.TemporaryDirectory(prefix="roadtest-test-db-", dir=parent, ignore_cleanup_errors=True) as folder:
        if user:
            shutil.chown(folder, user)
        yield Path(folder), user


def _run(command, home, user):
    done = subprocess.run(command, cwd=home, user=user, capture_output=True, encoding="utf-8", timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def _serving(command, url, place, stop):
    home, user = place
    for _ in range(3):  # another process may take the port first
        with socket.create_server(("127.0.0.1", 0)) as probe:
            url = url.set(port=probe.getsockname()[1])
        with (home / "log").open("ab") as log:
            server = subprocess.Popen([*command, f"--port={url.port}"], cwd=home, user=user, stdout=log, stderr=log)
        try:
            if _comes_up(server, url):
                yield url
                return
        finally:
            server.send_signal(stop)
            server.wait()
    pytest.fail(f"{command[0]} did not start:\n{(home / 'log').read_text(encoding='utf-8')}")


def _comes_up(server, url):
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return bool(execute(url, "SELECT 1"))
        except OperationalError:
            time.sleep(0.05)
    return False
