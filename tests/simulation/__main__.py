"""`./run torture`. docs/proof.md has the method."""

import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import uvloop

from tests.simulation.run import PATIENCE_SECONDS, torture

SHOWN_PER_RULE = 5


@click.command()
@click.option("--seed", type=int, help="Fixes the orders and the faults.  [default: random]")
@click.option("--payments", type=click.IntRange(50, 100_000), default=1000, show_default=True)
@click.option(
    "--patience",
    type=click.IntRange(1),
    default=PATIENCE_SECONDS,
    show_default=True,
    help="Seconds without progress, at the end, after which what is still wrong is reported.",
)
def main(seed, payments, patience):
    """Run the real gateway under faults, and hold the outcome against an independent model."""
    seed = secrets.randbelow(10**6) if seed is None else seed
    folder = Path(tempfile.mkdtemp(prefix="torture-"))
    # A shell starts its background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    say(f"Seed {seed}, {payments} payments, in {folder}")
    result = uvloop.run(torture(folder, seed, payments, say, patience))

    click.echo("\nPaid")
    for behaviour, counts in sorted(result.outcomes.items()):
        ends = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        click.echo(f"{counts.total():>8}  {behaviour}: {ends}")
    click.echo("\nAlong the way")
    for name, count in sorted(result.tally.items()):
        click.echo(f"{count:>8}  {name}")
    click.echo(f"\n{len(result.findings)} findings in {result.seconds:.0f} s, with seed {seed}")
    for rule, count in Counter(each.rule for each in result.findings).items():
        click.echo(f"\nBroken {count} times: {rule}")
        for finding in [each for each in result.findings if each.rule == rule][:SHOWN_PER_RULE]:
            click.echo(f"  {finding.subject}  {finding.detail}")
    if result.findings:
        sys.exit(f"\nThe logs and the database are kept in {folder}")
    shutil.rmtree(folder)


def say(text):
    click.echo(f"{time.strftime('%H:%M:%S')} {text}")


if __name__ == "__main__":
    main()
