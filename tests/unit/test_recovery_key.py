"""The recovery key is read as people write it down, and a mistake in it is named."""

import textwrap

import pytest

from gateway.cli.setup.recovery_key import run_check, run_recovery_key
from gateway.core.errors import Invalid, SetupError
from gateway.operations.backups.recovery_key import PREFIX, public_half, read_recovery_key

KEY = "AGE-SECRET-KEY-16YEULMSTATN6D9ZGRR0TLFVJF24AXLWTL444MAXQ626WG4JGGMESDZN2QN"
BARE = KEY.removeprefix(PREFIX)


@pytest.mark.parametrize(
    "written",
    [
        f" {KEY.lower()}\r\n",
        f"  Recovery key  {KEY}\n\nKeep it away from this machine.",
        f'"{KEY}"',
        BARE,
        "-".join(textwrap.wrap(BARE.title(), 4)),
        "\r\n".join(textwrap.wrap(KEY.replace("-", " "), 20)),
        KEY.replace("0", "O").replace("L", "I").replace("1", "l"),
        f"# created: 2027-01-01\n# public key: {public_half(KEY)}\n{KEY}\n",
        KEY.encode("utf-16").decode(errors="replace"),
    ],
)
def test_it_is_read_as_it_was_written_down(written):
    assert read_recovery_key(written) == KEY


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("", "has 0 characters"),
        (KEY[:-1], "has 57 characters"),
        (KEY.replace("YEU", "YUE"), "has a wrong character"),
        (public_half(KEY), "that is its public half"),
    ],
)
def test_a_mistake_is_named_and_the_key_is_not_repeated(written, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        read_recovery_key(written)
    assert BARE[10:20] not in str(refusal.value)


def test_it_is_shown_once_and_only_its_public_half_is_kept(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("gateway.roles.configuration.configure_logging", lambda *_: None)
    (config := tmp_path / "tillwatch.toml").touch()
    copy = tmp_path / "copy.txt"

    def shown():
        return next(word for word in capsys.readouterr().out.split() if word.startswith(PREFIX))

    run_recovery_key(config, replace=False)
    copy.write_text(key := shown())
    kept = {each.name: each.read_text() for each in (tmp_path / "tillwatch-data").iterdir()}
    assert kept == {"recovery.pub": f"{public_half(key)}\n"}
    with pytest.raises(SetupError, match="cannot be shown again"):
        run_recovery_key(config, replace=False)
    run_check(config, str(copy))
    with pytest.raises(Invalid, match="must name a file") as refusal:
        run_check(config, key)
    assert key not in str(refusal.value)

    run_recovery_key(config, replace=True)
    with pytest.raises(Invalid, match="is not the one"):
        run_check(config, str(copy))

    # As in a container whose files are read-only.
    monkeypatch.setenv("TILLWATCH_DATA_DIR", str(copy))
    run_recovery_key(config, replace=False)
    assert "TILLWATCH_RECOVERY_PUBLIC_KEY=age1" in capsys.readouterr().out
