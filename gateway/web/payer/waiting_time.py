"""How long a payer still has to wait for a deposit. No I/O."""

import math
from datetime import datetime

from checkout_ui.model import FEW_SECONDS, Wait
from gateway.networks.network import Network
from gateway.payments.rules.model import Deposit

# For the block to reach the node, and for the watcher to ask.
GRACE_SECONDS = 15


def wait_for(deposit: Deposit, network: Network, tip_height: int, now: datetime) -> Wait | None:
    """None unless it is in a block, or the network shows none, and it is within the usual time."""
    if not network.has_blocks and deposit.status in ("seen", "confirming"):
        left = network.block_seconds - max((now - deposit.time).total_seconds(), 0)
        good_for = _until_worded_otherwise(left) or left + GRACE_SECONDS
        return _wait(left, network.block_seconds, good_for) if good_for > 0 else None
    if deposit.status != "confirming" or deposit.block_time is None:
        return None
    usual = (deposit.required_confirmations - 1) * network.block_seconds
    # A block's clock can be behind ours, or ahead.
    waited = max((now - max(deposit.block_time, deposit.time)).total_seconds(), 0)
    if network.has_steady_clock:
        # Not by the tip, which an idle watcher moves seldom.
        left = usual - waited
        until_overdue = left + network.block_seconds + GRACE_SECONDS
        good_for = _until_worded_otherwise(left) or until_overdue
    else:
        # Blocks come at random, so waiting brings the next one no nearer.
        to_go = deposit.required_confirmations - deposit.confirmations(tip_height)
        left = to_go * network.block_seconds
        good_for = until_overdue = 2 * usual + GRACE_SECONDS - waited if to_go > 0 else 0
    return _wait(left, usual, good_for) if until_overdue > 0 else None


def _wait(left: float, usual: float, good_for: float) -> Wait:
    return Wait(max(math.ceil(left), 0), math.ceil(usual), math.ceil(good_for))


def _until_worded_otherwise(left: float) -> float:
    if left > 60:
        return left % 60 or 60
    return max(left - FEW_SECONDS, 0)
