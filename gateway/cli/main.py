"""The commands and their options. Each imports what it needs, so that `--help` is quick."""

import os
import signal
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeVar

import click

from gateway.core.errors import Refusal, SetupError
from gateway.core.money import read_typed

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_CONFIG = Path("tillwatch.toml")


def config_option(command: F) -> F:
    """It is accepted both before and after the command's name."""

    def remember(context: click.Context, _: click.Parameter, path: Path | None) -> None:
        if path:
            context.meta["config"] = path

    return click.option(
        "--config",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=remember,
        expose_value=False,
        help=f"The settings file.  [default: $TILLWATCH_CONFIG or {DEFAULT_CONFIG}]",
    )(command)


monitoring_option = click.option(
    "--monitoring-port",
    type=click.IntRange(1, 65535),
    help="Answer probes and give metrics on this port of monitoring.host.",
)


class WithFamilies(click.Command):
    """Has the families' options too, which are loaded only if it is the command that was named."""

    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        from gateway.cli.setup import family_options

        known = {each.name for each in self.params}
        added = family_options.node_options() if "rpc_url" in known else []
        self.params += [e for e in added + family_options.kind_options() if e.name not in known]
        self.epilog = family_options.wallet_help()
        return super().parse_args(context, words)


def wallet_options(command: F) -> F:
    for option in (
        click.option(
            "--start-index",
            type=click.IntRange(0, 1_000_000),
            default=0,
            help="Skip the addresses before this one, as they are in use.",
        ),
        click.option(
            "--first-address", help="The wallet's first receiving address, instead of asking."
        ),
        click.option("--store", help="Its name or id, if there are several."),
    ):
        command = option(command)
    return command


def named_config() -> Path | None:
    named = click.get_current_context().meta.get("config") or os.environ.get("TILLWATCH_CONFIG")
    return Path(named).absolute() if named else None


def config_path() -> Path | None:
    """None where the environment alone configures the gateway."""
    if os.environ.get("TILLWATCH_DATABASE_URL") and not DEFAULT_CONFIG.exists():
        return named_config()
    return named_config() or DEFAULT_CONFIG.absolute()


def number(text: str) -> Decimal:
    return read_typed("tolerance", text, "%")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tillwatch")
@config_option
def tillwatch() -> None:
    """A self-hosted crypto payment gateway."""


@tillwatch.command()
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the demo's data here.  [default: a temporary folder]",
)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option(
    "--block-time",
    type=click.FloatRange(0, 3600),
    default=2,
    show_default=True,
    help="Seconds between blocks. With 0, a block is mined for each transaction.",
)
@click.option(
    "--network", "networks", multiple=True, help="Run only these.  [default: all that can run here]"
)
def demo(data_dir: Path | None, port: int, block_time: float, networks: tuple[str, ...]) -> None:
    """Run the gateway on local dev chains, with a sample shop."""
    from gateway.demo.run import run_demo

    run_demo(data_dir, port, block_time, networks)


@tillwatch.command()
@config_option
@click.option("--store-name", help="What payers see on the checkout.")
@click.option("--email", help="The owner's, for signing in.")
@click.option("--password", help="The owner's.  [default: a random one, which is printed]")
@click.option("--live/--test", default=None, help="The store's kind, which never changes.")
@click.option("--currency", default="USD", show_default=True, help="Of payments that name none.")
@click.option("--time-zone", default="UTC", show_default=True, help="Such as Europe/Berlin.")
@click.option("--tolerance-percent", type=number, default="1", show_default=True)
@click.option("--tolerance-cap", type=number, help="The most it may be, in the store's currency.")
@click.option("--asset", "assets", multiple=True, help="Take only these.  [default: all]")
@click.option(
    "--fast-up-to",
    metavar="USD",
    help="Count a payment up to this as paid after a few blocks, which a network can still undo.",
)
@click.option("--public-url", help="Where payers reach the gateway. For a new config.")
@click.option("--database-url", help="For a new config.  [default: a private PostgreSQL]")
def init(**options: Any) -> None:
    """Write a config and secrets; create the first store, owner and API key.

    At a terminal it asks for what the flags leave out, and then for networks and wallets. With
    --store-name, --email and --live or --test, it asks nothing.
    """
    from gateway.cli.setup.init import InitOptions, run_init

    run_init(config_path(), InitOptions(**options))


@tillwatch.command(cls=WithFamilies)
@config_option
@click.argument("network")
# Any number of words, so that a seed phrase is refused and not repeated as a usage error.
@click.argument("wallet", nargs=-1)
@click.option(
    "--file",
    type=click.File("rb"),
    help="Read WALLET from a wallet's export, or with - from standard input.",
)
@click.option(
    "--keep-open", is_flag=True, help="Let open payments pay a wallet that this replaces."
)
@wallet_options
def wallet(network: str, wallet: tuple[str, ...], file: BinaryIO | None, **options: Any) -> None:
    """Confirm that WALLET is yours on NETWORK, and take payments there."""
    from gateway.cli.setup.family_options import gathered
    from gateway.cli.setup.wallet import WalletOptions, read_export, run_wallet, text_or_file

    if bool(wallet) == bool(file):
        raise click.UsageError("Give either WALLET or --file.")
    text = read_export(file) if file else text_or_file(" ".join(wallet))
    run_wallet(config_path(), network, text, WalletOptions(**gathered(options)))


@tillwatch.group("network")
@config_option
def network_commands() -> None:
    """Set up the networks that payers can pay on."""


@network_commands.command("add", cls=WithFamilies)
@config_option
# Any number of words, so that a URL is refused and not repeated as a usage error.
@click.argument("words", metavar="[NAME]", nargs=-1)
@click.option(
    "--rpc-url",
    multiple=True,
    metavar="URL",
    help='A node, or "public" for the preset\'s free endpoints. Repeat it for more nodes.',
)
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any other setting of the network, such as confirmations=12.",
)
@click.option("--no-check", "check", flag_value=False, default=True, help="Ask the nodes nothing.")
@click.option("--wallet", help="Your wallet there, or a file that holds it.")
@wallet_options
def add_network(words: tuple[str, ...], **options: Any) -> None:
    """Check a network's nodes and your wallet there, and add it to the config.

    NAME is a preset, or a name of your own. With no node among the flags, it asks. A running
    `serve` takes the network up by itself.
    """
    from gateway.cli.setup.family_options import gathered
    from gateway.cli.setup.network_add import NetworkOptions, run_network_add

    if len(words) > 1:
        raise click.UsageError("Give one NAME. A node goes after --rpc-url, a wallet in quotes.")
    run_network_add(config_path(), words[0] if words else None, NetworkOptions(**gathered(options)))


@tillwatch.command()
@config_option
@click.argument("network")
@click.argument("height", type=click.IntRange(0, 2**48))
def resync(network: str, height: int) -> None:
    """Read NETWORK again from HEIGHT, which is below the fork, as the way on from a halt."""
    from gateway.cli.upkeep.resync import run_resync

    run_resync(config_path(), network, height)


@tillwatch.command()
@config_option
@click.argument("email")
@click.option("--no-two-step", is_flag=True, help="Also turn off two-step sign-in.")
def reset_password(email: str, no_two_step: bool) -> None:
    """Give someone a new password for the dashboard, and sign them out everywhere."""
    from gateway.cli.upkeep.reset_password import run_reset_password

    run_reset_password(config_path(), email, no_two_step)


@tillwatch.command()
@config_option
def serve() -> None:
    """Migrate, then run every role, and restart one that dies."""
    from gateway.roles.serve import run_serve

    run_serve(config_path())


@tillwatch.command()
@config_option
@click.option("--forward-to", required=True, metavar="URL", help="Your shop's webhook receiver.")
@click.option("--store", help="Its name or id, if there are several.")
@click.option("--gateway", metavar="URL", help="One that runs elsewhere.  [default: the config's]")
@click.option("--api-key", help="The store's, for --gateway.  [default: ask]")
@click.option(
    "--format",
    "webhook_format",
    type=click.Choice(["standard", "coldtill"]),
    default="standard",
    show_default=True,
)
def listen(**options: Any) -> None:
    """Post a store's new events, signed like its webhooks, to a shop on this machine."""
    from gateway.cli.listen import ListenOptions, run_listen

    run_listen(config_path(), ListenOptions(**options))


@tillwatch.command()
@config_option
def migrate() -> None:
    """Bring the database's schema up to date."""
    from gateway.cli.upkeep.migrate import run_migrate

    run_migrate(config_path())


@tillwatch.command()
@click.argument("page", required=False)
@click.argument("section", nargs=-1)
def docs(page: str | None, section: tuple[str, ...]) -> None:
    """Read a PAGE of the docs, or one SECTION of it. With neither, list the pages."""
    from gateway.cli.setup.bundled import run_docs

    run_docs(page, " ".join(section))


@tillwatch.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def deploy_files(folder: Path) -> None:
    """Write the files for systemd, Caddy, Compose, Kubernetes and Prometheus into a new FOLDER."""
    from gateway.cli.setup.bundled import run_deploy_files

    run_deploy_files(folder)


@tillwatch.command()
def fetch_editors() -> None:
    """Fetch the diagram editors with npm, if the installation could not."""
    from gateway.web.dashboard import editor_files

    try:
        editor_files.fetch()
    except editor_files.FetchError as error:
        raise SetupError(str(error)) from None


@tillwatch.command()
@config_option
def doctor() -> None:
    """Check the set-up, and say how to mend what is wrong."""
    from gateway.cli.upkeep.doctor import run_doctor

    run_doctor(config_path())


@tillwatch.command()
@config_option
@click.option(
    "--block",
    "blocks",
    multiple=True,
    metavar="NETWORK=HEIGHT",
    help="The block to hold the records against.  [default: the newest confirmed one]",
)
@click.option(
    "--depth",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="How many blocks of the Bitcoin family to read again in full.",
)
def audit(blocks: tuple[str, ...], depth: int) -> None:
    """Check the books, the payments and the chains against each other."""
    from gateway.cli.upkeep.audit import run_audit

    run_audit(config_path(), blocks, depth)


@tillwatch.command()
@config_option
@click.argument("file", type=click.File("wb", atomic=True), default="-")
@click.option(
    "--ahead",
    type=click.IntRange(0, 10_000_000),
    default=10_000,
    show_default=True,
    help="How many addresses to list beyond those issued.",
)
def export_addresses(file: BinaryIO, ahead: int) -> None:
    """Write the list of deposit addresses that `recover` takes."""
    from gateway.cli.upkeep.export_addresses import run_export

    run_export(config_path(), file, ahead)


@tillwatch.command()
@click.argument("listed", metavar="LIST", type=click.File(encoding="utf-8-sig", errors="replace"))
@click.option("--rpc-url", required=True, help="A node of the network that the money is on.")
@click.option(
    "--token",
    "tokens",
    multiple=True,
    metavar="CONTRACT[:MAX]",
    help="A token to sweep beside the coin, and the most to take from one address.",
)
@click.option("--address", "addresses", multiple=True, help="Only these.  [default: all]")
@click.option(
    "--key-file",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    help="Holds the private key of any account that can pay the fees.  [default: ask]",
)
@click.option(
    "--token-gas",
    type=click.IntRange(1, 5_000_000),
    help="The most that one call to a token may use.  [default: by the node's estimate]",
)
@click.option("--dry-run", is_flag=True, help="Only show what the addresses hold.")
def recover(listed: TextIO, **options: Any) -> None:
    """Sweep the addresses in LIST to their cold wallets, with no gateway and no database."""
    from gateway.networks.families import SWEPT

    SWEPT.recover(listed, **options)


@tillwatch.command()
@config_option
@click.argument("file", type=click.Path(allow_dash=True), default=".")
@click.option("--no-keys", is_flag=True, help="Leave out the keys and the settings.")
def backup(file: str, no_keys: bool) -> None:
    """Write the database, the keys and the settings to FILE, while the gateway runs.

    The keys and the settings are sealed to the recovery key. In a folder, the file is named after
    the time. With -, it goes to standard output.
    """
    from gateway.cli.upkeep.backup import run_backup

    # So that the unfinished file is removed on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("tillwatch: the backup was stopped."))
    run_backup(config_path(), file, not no_keys)


recovery_key_option = click.option(
    "--recovery-key-file", metavar="FILE", help="Holds the recovery key.  [default: ask]"
)


@tillwatch.command()
@config_option
@click.option("--replace", is_flag=True, help="Make another, for the backups from now on.")
@click.option("--check", is_flag=True, help="Only test your copy of the key.")
@recovery_key_option
def recovery_key(replace: bool, check: bool, recovery_key_file: str | None) -> None:
    """Make the key that backups seal the keys and the settings to, and show it once."""
    from gateway.cli.setup.recovery_key import run_check, run_recovery_key

    if not (check or recovery_key_file):
        run_recovery_key(config_path(), replace)
    elif replace:
        raise click.UsageError("--replace makes a new key, and takes no other option.")
    else:
        run_check(config_path(), recovery_key_file)


@tillwatch.command()
@config_option
@click.option("--secret", is_flag=True, help="The key of webhook secrets and the like.")
@click.option("--signing", is_flag=True, help="The key of the gas and hot wallets.")
def rotate_keys(secret: bool, signing: bool) -> None:
    """Replace the secret key, the signing key or, with no option, both.

    The gateway may go on running. If this is cut short, run it again.
    """
    from gateway.cli.upkeep.rotate_keys import run_rotate_keys
    from gateway.infra.installation.secrets import KEY_NAMES

    chosen = [name for name, flag in zip(KEY_NAMES, (secret, signing), strict=True) if flag]
    run_rotate_keys(config_path(), chosen or KEY_NAMES)


new_keys_option = click.option(
    "--new-keys", is_flag=True, help="Give up the keys that are not here, and what they guard."
)
skip_option = click.option(
    "--skip",
    multiple=True,
    metavar="[NETWORK=]COUNT",
    help="How many addresses of each wallet to skip and watch.  [default: by past traffic]",
)


@tillwatch.command()
@config_option
@click.argument("file", type=click.File("rb"))
@click.option("--replace", is_flag=True, help="Save what the database holds, and replace it.")
@recovery_key_option
@new_keys_option
@skip_option
def restore(file: BinaryIO, replace: bool, skip: tuple[str, ...], **options: Any) -> None:
    """Put a backup back, and make it safe to go on from there. Stop the gateway first."""
    from gateway.cli.upkeep.restore import run_restore
    from gateway.cli.upkeep.restored_keys import KeyOptions

    run_restore(config_path(), file, replace, skip, KeyOptions(**options))


@tillwatch.command()
@config_option
@new_keys_option
@skip_option
def after_restore(new_keys: bool, skip: tuple[str, ...]) -> None:
    """Make a database safe that was restored by other means, such as from a snapshot."""
    from gateway.cli.upkeep.restore import run_after_restore

    run_after_restore(config_path(), skip, new_keys)


@tillwatch.command()
@config_option
def web() -> None:
    """Serve the API, the checkout and the dashboard."""
    from gateway.roles.runtime import run_role
    from gateway.roles.web import serve_web

    run_role(config_path(), "web", serve_web, takes_requests=True)


@tillwatch.command()
@config_option
@monitoring_option
def worker(monitoring_port: int | None) -> None:
    """Update payments, deliver webhooks and refresh rates."""
    from gateway.roles.runtime import run_role
    from gateway.roles.worker import work

    run_role(config_path(), "worker", work, monitoring_port, signs=True)


@tillwatch.command()
@config_option
@click.argument("network")
@monitoring_option
def watch(network: str, monitoring_port: int | None) -> None:
    """Follow one network's blocks."""
    from importlib.metadata import entry_points

    from gateway.roles.runtime import Runtime, run_role

    # The watchers import the gateway, and never the other way round.
    (entry,) = entry_points(group="tillwatch.roles", name="watch")
    follow = entry.load()

    async def role(runtime: Runtime) -> None:
        await follow(runtime.settings, runtime.database, runtime.catalog.named(network))

    run_role(config_path(), network, role, monitoring_port, follows_config=False)


def main() -> None:
    # httpx would load its own command line, with rich and pygments: 5 MB that nothing uses.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    try:
        tillwatch(prog_name="tillwatch")
    except (SetupError, Refusal) as error:
        sys.exit(f"tillwatch: {error}")
    except PermissionError as error:
        sys.exit(f"tillwatch: {error.filename}: {error.strerror}")
