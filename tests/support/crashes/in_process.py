"""Cuts off work that runs in the test's own process, which is quicker than killing a worker."""

from itertools import count

import pytest

from gateway.infra.db.unit import Unit


class Death(BaseException):
    pass


async def dies_in(work, at):
    """Just before or just after a commit, counting both. False if it has too few for that."""
    commit, points = Unit.commit, count()

    async def commit_or_die(unit):
        # Gathered writes alone are a commit too, though they open no transaction.
        writes = unit.in_transaction or bool(unit._writes)
        if writes and next(points) == at:
            await unit.discard()
            raise Death
        await commit(unit)
        if writes and next(points) == at:
            raise Death

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Unit, "commit", commit_or_die)
        try:
            await work
        except Death:
            return True
    return False
