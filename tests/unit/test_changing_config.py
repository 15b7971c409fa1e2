"""Adding to the config file, and following it."""

import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.core.errors import SetupError
from gateway.infra.host.settings_file import append_to_file, load_settings
from gateway.networks.catalog import Catalog
from gateway.roles.config_follower import ConfigFollower

BASE = '[networks.base]\nrpc_url = "http://node.example/hunter2"\n'
BNB = BASE.replace("base", "bnb")


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "tillwatch.toml"
    path.write_text(BASE)
    return path


@pytest.mark.parametrize(
    "old",
    [
        "",
        "# No line end",
        "# Old Mac\r[web]",
        f"\ufeff# Mine\n{BASE}\n[web]  # why\n".replace("\n", "\r\n"),
    ],
)
def test_an_addition_keeps_the_files_bytes_mode_and_link(config, old):
    config.write_bytes(old.encode())
    config.chmod(0o640)
    (link := config.with_name("link.toml")).symlink_to(config)
    append_to_file(link, BNB, lambda: None)
    new = config.read_bytes().decode()
    assert new.startswith(old)
    assert new.count("\r\n") == (new.count("\n") if "\r\n" in old else 0)
    assert "bnb" in load_settings(config, {}).networks
    assert (config.stat().st_mode & 0o777, link.is_symlink()) == (0o640, True)
    assert sorted(config.parent.iterdir()) == [link, config]


def test_additions_at_the_same_time_are_all_kept(config):
    def add(number):
        append_to_file(config, f"[networks.n{number}]\n", lambda: None)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(8)))
    assert len(tomllib.loads(config.read_text())["networks"]) == 9


def test_an_addition_that_would_break_the_file_is_refused(config):
    config.write_text("networks = {}")
    with pytest.raises(SetupError, match="inline table"):
        append_to_file(config, BNB, lambda: None)
    assert config.read_text() == "networks = {}"


@pytest.mark.parametrize(
    ("text", "networks", "line"),
    [
        (BASE + BNB, ["base", "bnb"], "Took up bnb"),
        (BASE + BNB[:-3], ["base"], "Going on as before"),
        (BASE + "[networks.bnb]", ["base"], "networks.bnb.rpc_url: is required"),
        (None, ["base"], "does not exist"),
        ("", ["base"], "changes to networks.base take a restart"),
        (f"{BASE}confirmations = 1\n{BNB}[web]\nhost = '::1'", ["base", "bnb"], "web, networks.b"),
        (BNB.replace("bnb]", "twin]\npreset = 'base'"), ["base"], "is the same chain as base"),
    ],
)
def test_only_a_sound_new_network_is_taken_up(config, caplog, text, networks, line):
    caplog.set_level("INFO", "gateway")
    settings = load_settings(config, {})
    catalog = Catalog(settings.networks)
    base, added = catalog["base"], []
    catalog.on_added(lambda network: added.append(network.name))
    follower = ConfigFollower(config, settings, catalog, settle_seconds=0)
    config.unlink() if text is None else config.write_text(text)
    follower.look()
    assert list(catalog) == ["base"], "it may still be being written"
    follower.look()
    follower.look()
    assert (list(catalog), added, catalog["base"]) == (networks, networks[1:], base)
    assert caplog.text.count(line) == 1
    assert "hunter2" not in caplog.text
