"""The faults. They are placed among the orders, so a slow machine gets as many as a fast one."""

import asyncio

from tests.simulation.shop import FAULTS as SHOP_FAULTS

# For each 1,000 payments, and the least for any run.
FREQUENCIES = {
    "kill": (21, 5),
    "reorg": (20, 6),
    "freeze": (5, 2),
    "crash_database": (1.5, 1),
    "upset_node": (30, 6),
    "upset_shop": (4, 2),
}
# Longer than PostgreSQL lets a frozen process keep its locks.
LONG_FREEZE_SECONDS = 25


def plan_faults(payments, random):
    """The names of the faults that begin with each order."""
    plan = [[] for _ in range(payments)]
    for name, (per_thousand, least) in FREQUENCIES.items():
        for _ in range(max(round(per_thousand * payments / 1000), least)):
            plan[random.randrange(payments // 10, payments)].append(name)
    return plan


class Chaos:
    def __init__(self, deployment, chains, nodes, shops, tally, is_long):
        self._deployment, self._chains, self._nodes, self._shops = deployment, chains, nodes, shops
        self._tally, self._is_long = tally, is_long

    async def kill(self, random):
        # The worker moves the money, so it gets more than its share.
        role = random.choice([*self._deployment.roles, "worker"])
        is_total = random.random() < 0.15
        for member in (await self._at_work(role))[: 2 if is_total else 1]:
            self._deployment.kill(member)
            self._tally["kills"] += 1

    async def freeze(self, random):
        role = random.choice(self._deployment.roles)
        is_long = self._is_long and random.random() < 0.1
        seconds = LONG_FREEZE_SECONDS if is_long else random.uniform(0.5, 5)
        member, *_ = await self._at_work(role)
        self._tally["freezes"] += 1
        await self._deployment.freeze(member, seconds)

    async def crash_database(self, random):
        await self._at_work("worker")
        while not self._deployment.crash_database():
            await asyncio.sleep(1)
        self._tally["crashes of PostgreSQL"] += 1

    async def reorg(self, random):
        chain = random.choice(list(self._chains.values()))
        await chain.reorg(random.choice([1, 1, 2, 2, 3, 3, 4, 5, 7]))

    async def upset_node(self, random):
        """The first node is the one in use, and the second matters when both are faulty."""
        first, second = self._nodes[random.choice(list(self._nodes))]
        upset = random.choice([[first], [first], [first, second]])
        for node in upset:
            node.misbehave(random.choice(node.faults))
        self._tally["spells of faulty nodes"] += 1
        await asyncio.sleep(random.uniform(1, 5))
        for node in upset:
            node.fault = None

    async def upset_shop(self, random):
        shop = random.choice(self._shops)
        shop.fault = random.choice(SHOP_FAULTS)
        self._tally["spells of a faulty shop"] += 1
        await asyncio.sleep(random.uniform(2, 12 if self._is_long else 4))
        shop.fault = None

    async def _at_work(self, role):
        """Killing a process that is still importing would prove nothing."""
        while not (members := await self._deployment.at_work(role)):
            await asyncio.sleep(0.5)
        return members
