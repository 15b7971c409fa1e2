"""Only the worker ever has the signing key, wherever the settings give it."""

import secrets
import subprocess

import psutil
import psycopg
import pytest

from gateway.infra.db.roles_login import confined
from gateway.infra.host.settings_file import load_settings
from gateway.roles.supervisor import tillwatch_command
from tests.support.gateway import Gateway, clean_environment, section_for
from tests.support.memory import roles_with_key
from tests.support.waiting import eventually

KEY = "5e" * 32


@pytest.mark.parametrize(
    "line",
    [
        f'signing_key = "{KEY}"',
        f"  'signing_key'='{KEY}' # ours",
        f'signing_key = """\r\n{KEY}\r\n"""',
    ],
)
def test_the_files_key_is_masked_however_it_is_written(tmp_path, line):
    (config := tmp_path / "tillwatch.toml").write_text(f"{line}\nlease_seconds = 3\n")
    assert load_settings(config, {}).signing_key.strip() == KEY
    masked = load_settings(config, {}, with_signing_key=False)
    assert (set(masked.signing_key), masked.lease_seconds) == ({"*"}, 3)


def test_no_sql_of_a_role_reaches_a_file_or_the_superuser(database_url):
    with psycopg.connect(confined(database_url), autocommit=True) as connection:
        connection.execute("INSERT INTO backup (taken_at) VALUES (now())")
        for sql in (
            "SELECT pg_read_file('PG_VERSION')",
            "COPY backup TO PROGRAM 'true'",
            "SET ROLE tillwatch",
            "UPDATE pg_authid SET rolsuper = true WHERE false",
            "CREATE FUNCTION planted() RETURNS int RETURN 1",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(sql)


def test_under_serve_the_worker_alone_has_it_and_so_has_the_next(tmp_path, database_url, chain):
    gateway = Gateway(tmp_path, database_url, {"dev-a": section_for(chain)})
    in_file, in_environment = gateway.settings["signing_key"], secrets.token_hex(32)
    environment = {**clean_environment(), "TILLWATCH_SIGNING_KEY": in_environment}
    command = tillwatch_command(gateway.config, "serve")
    with (
        gateway.log_file.open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as serve,
    ):
        try:
            gateway.wait_until_up()
            eventually(lambda: "Working" in gateway.log)
            # Every role reads the file again, to find this.
            gateway.settings["lease_seconds"] = 3
            gateway.save_settings()
            eventually(lambda: gateway.log.count("changes to lease_seconds take a restart") == 3)
            assert roles_with_key(serve, in_environment) == ["worker"]
            assert roles_with_key(serve, in_file) == []

            roles = psutil.Process(serve.pid).children()
            (worker,) = [p for p in roles if " worker " in " ".join(p.cmdline())]
            worker.kill()
            eventually(lambda: gateway.log.count("Working") == 2, lambda: gateway.log)
            assert roles_with_key(serve, in_environment) == ["worker"]
        finally:
            serve.terminate()
