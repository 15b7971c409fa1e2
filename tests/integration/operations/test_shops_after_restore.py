"""What a shop has seen of the time that a restore lost does not mislead it."""

from contextlib import ExitStack

from psycopg.conninfo import conninfo_to_dict

from tests.support.commands import tillwatch
from tests.support.gateway import Gateway, copy_database, section_for
from tests.support.guide import NodeShop, PhpShop, PythonShop
from tests.support.nodes.anvil import running_chain
from tests.support.shop import pay
from tests.support.waiting import eventually


class Merchant:
    """One of the guide's shops, with an order that is paid before the restore, and one after."""

    def __init__(self, kind, folder, gateway, stack):
        self.shop = shop = gateway.add_store()
        (folder / kind.title).mkdir()
        self.guide = kind(folder / kind.title, gateway, shop)
        self.guide.start()
        stack.callback(self.guide.kill)
        self.paid, self.confirming = (
            shop.post(shop.path(self.guide.order(), "/quote"), network="dev-a", asset="USDC")
            for _ in range(2)
        )

    def wait_for_deliveries(self):
        eventually(lambda: not self.shop.items("/delivery", status="pending"))

    def paid_ids(self, payment):
        delivery = self.shop.wait_for_delivery(payment, "payment.filled", "delivered")
        return delivery["event_id"], delivery["id"]


def test_each_shop_ships_once_and_a_poller_misses_nothing(tmp_path, cluster, database_url):
    with ExitStack() as stack:
        chain = stack.enter_context(running_chain("dev-a", 31337))
        gateway = Gateway(tmp_path, database_url, {"dev-a": section_for(chain)})
        stack.enter_context(gateway)
        merchants = [
            Merchant(kind, tmp_path, gateway, stack) for kind in (PythonShop, NodeShop, PhpShop)
        ]
        with gateway.killed(*gateway.roles):
            backup = copy_database(cluster, conninfo_to_dict(database_url)["dbname"])

        for each in merchants:
            pay(chain, each.paid)
            each.shop.wait_for_deposits(each.paid, "confirming")
        chain.mine(2)
        first_ids = [each.paid_ids(each.paid) for each in merchants]
        for each in merchants:
            pay(chain, each.confirming)
            each.shop.wait_for_deposits(each.confirming, "confirming")
            each.wait_for_deliveries()
            each.seen = each.shop.read(each.confirming)["sequence"]
            each.shipped = each.guide.shipments()
        # One poller had read up to a paid event, and one up to an event that will not come again.
        cursors = [first_ids[0][0], merchants[1].shop.items("/event")[-1]["event_id"]]

        with gateway.killed(*gateway.roles):
            chain.mine(2)
            gateway.database_url = gateway.settings["database_url"] = backup
            gateway.save_settings()
            restored = tillwatch(tmp_path, "after-restore", "--skip", "10")
            assert restored.returncode == 0, restored.stderr

        for each, ids in zip(merchants, first_ids, strict=True):
            assert each.paid_ids(each.paid) == ids
            each.paid_ids(each.confirming)
            each.wait_for_deliveries()
            assert each.shop.read(each.confirming)["sequence"] > each.seen + 1000
            shipments = each.guide.shipments()
            assert shipments.keys() == {each.paid["reference_id"], each.confirming["reference_id"]}
            assert each.shipped.items() <= shipments.items()
            times = [delivery["created_at"] for delivery in each.shop.items("/delivery")]
            assert times == sorted(times, reverse=True)

        for each, after in zip(merchants, cursors, strict=False):
            polled = []
            while page := each.shop.get("/event", after=after, limit=1)["items"]:
                after = page[0]["event_id"]
                polled.append(after)
            assert each.paid_ids(each.confirming)[0] in polled
            assert len(polled) == len(set(polled))

        shop = merchants[0].shop
        assert shop.create()["sequence"] == 1
        pages, after = [], {}
        while page := shop.get("/delivery", limit=2, event="payment.created", **after)["items"]:
            pages, after = pages + page, {"after": page[-1]["id"]}
        assert len({each["id"] for each in pages}) == len(pages) == 3
        eventually(lambda: not gateway.sql("SELECT FROM money_change"))
        audit = tillwatch(tmp_path, "audit")
        assert audit.returncode == 0, audit.stdout + audit.stderr
