"""The deposit address contracts, on anvil. Addresses are for ever."""

import os
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
import uvloop
from web3 import Web3
from web3.exceptions import Web3Exception

from gateway.demo.dev_chain import TOKENS, call_data
from gateway.infra.net.outbound import HttpClient
from gateway.networks.evm import addresses, calls
from gateway.networks.evm.balances import read_table
from gateway.networks.evm.calls import WHOLE_BALANCE
from gateway.networks.json_rpc import RpcClient
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.faulty_node import FaultyNode
from tests.support.shop import pay_and_confirm
from tests.support.vyper_code import ROOT, compile_contract

USDC, USDT = TOKENS["USDC"], TOKENS["USDT"]


def sweep_call(*arguments):
    return calls.sweep(*arguments).as_dict()


def deploy_factory(chain):
    if not chain.web3.eth.get_code(addresses.FACTORY):
        chain.send(calls.deployment().as_dict())


@pytest.fixture(autouse=True)
def _factory(chain):
    deploy_factory(chain)


@pytest.fixture
def cold():
    return Web3.to_checksum_address(os.urandom(20))


def fresh(cold, count=1):
    salts = [os.urandom(32) for _ in range(count)]
    return salts, [addresses.deposit_address(cold, salt) for salt in salts]


def balance(chain, token, holder):
    data = call_data("balanceOf(address)", holder)
    return int.from_bytes(chain.web3.eth.call({"to": token, "data": data}))


def tell(chain, contract, signature, *arguments):
    chain.send({"to": contract, "data": call_data(signature, *arguments)})


def mint(chain, token, holders, units):
    for holder in holders:
        tell(chain, token, "mint(address,uint256)", holder, units)


def sweep(chain, cold, salts, *tokens):
    # Anvil estimates the gas, as a careless caller would.
    receipt = chain.receipt(
        chain.send(sweep_call(cold, salts, dict.fromkeys(tokens, WHOLE_BALANCE)))
    )
    assert receipt["status"] == 1
    return receipt


@pytest.mark.parametrize(
    "shipped", sorted(ROOT.glob("gateway/**/*.hex")), ids=lambda path: path.stem
)
def test_shipped_bytecode_is_what_the_source_compiles_to(shipped):
    (source,) = {*shipped.parent.glob(f"{shipped.stem}.*")} - {shipped}
    assert bytes.fromhex(shipped.read_text()) == compile_contract(source)


def read_on(url, *arguments):
    async def read():
        async with HttpClient() as client:
            return await read_table(RpcClient(client, url), *arguments, "latest")

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(uvloop.run, read()).result()


def test_the_scanner_reads_balances_of_every_size_in_calls_that_the_node_takes(chain, cold):
    _, holders = fresh(cold, 600)
    expected = [[0, 0, 0] for _ in holders]
    for number, wei in ((0, 1), (1, 256), (499, 2**255), (500, 0xEF << 64), (599, 255)):
        chain.rpc("anvil_setBalance", holders[number], hex(wei))
        expected[number][0] = wei
    mint(chain, USDT, [holders[1], holders[599]], 7)
    expected[1][2] = expected[599][2] = 7
    assert read_on(chain.url, [None, USDC, USDT], holders) == expected

    def with_little_gas(method, params, ask):
        return node.ask(method, [{**params[0], "gas": hex(2_000_000)}, params[1]])

    with FaultyNode(chain.url) as node:
        node.on_call = with_little_gas
        assert read_on(node.url, [None, USDC, USDT], holders) == expected


@pytest.mark.parametrize("code", ["0x", "0x60006000fd", "0xfe"], ids=["none", "reverts", "burns"])
def test_a_token_that_gives_no_balance_is_not_taken_for_empty_and_hides_no_other(chain, cold, code):
    _, (broken, *holders) = fresh(cold, 301)
    chain.rpc("anvil_setCode", broken, code)
    mint(chain, USDT, holders[-1:], 7)
    assert read_on(chain.url, [broken, USDT], holders) == [*299 * [[None, 0]], [None, 7]]


def test_issued_addresses_never_change():
    """If this fails, money at the addresses issued so far could no longer be swept."""
    salt = addresses.deposit_salt(bytes(32), 7)
    wallet = "0xBcd4042DE499D14e55001CcbB24a551F3b954096"
    assert addresses.FACTORY == "0x5A87BdcDe412908a80c0C78a1391e6D783eA0b5E"
    assert addresses.deposit_address(wallet, salt) == "0xca49B648cde040D7cc1aBC08180F09B67d335B71"


def test_the_factory_agrees_with_the_address_computed_without_a_node(chain, cold):
    (salt,), (address,) = fresh(cold)
    data = call_data("deposit_address(address,bytes32)", cold, salt)
    answer = chain.web3.eth.call({"to": addresses.FACTORY, "data": data})
    assert Web3.to_checksum_address(answer[12:]) == address


def test_a_paid_address_is_swept_on_both_networks_from_its_record(
    gateway, chain, other_chain, cold
):
    shop = gateway.add_store({"dev-a": cold, "dev-b": cold})
    payment = shop.quoted("100")
    pay_and_confirm(chain, payment, "60")
    pay_and_confirm(other_chain, payment, "0.02", "ETH")
    shop.wait_for(payment, "FILLED")

    ((record, index, secret),) = gateway.sql(
        """
        SELECT derivation, index, address_secret FROM deposit_address, store
        WHERE payment_id = %s AND store.id = %s
        """,
        payment["reference_id"],
        shop.store_id,
    )
    salt = addresses.deposit_salt(bytes.fromhex(secret), index)
    assert record == {"factory": addresses.FACTORY, "cold_wallet": cold, "salt": "0x" + salt.hex()}
    deploy_factory(other_chain)
    for each in (chain, other_chain):
        sweep(each, cold, [salt], USDC)
    assert balance(chain, USDC, cold) == 60 * 10**6
    assert other_chain.web3.eth.get_balance(cold) == 2 * 10**16


def test_late_money_arrives_by_a_plain_transfer_and_is_swept_again(chain, cold):
    salts, (address,) = fresh(cold)
    for round_number in (1, 2, 3):
        assert chain.receipt(chain.send({"to": address, "value": 5, "gas": 21_000}))["status"] == 1
        chain.pay(address, "USDC", Decimal(1))
        chain.pay(address, "USDT", Decimal(2))
        logs = sweep(chain, cold, salts, USDC, USDT)["logs"]
        assert chain.web3.eth.get_code(address) == b""
        assert chain.web3.eth.get_balance(cold) == 5 * round_number
        assert balance(chain, USDC, cold) == 10**6 * round_number
        assert balance(chain, USDT, cold) == 2 * 10**6 * round_number
        assert (logs[-1]["address"], int.from_bytes(logs[-1]["data"])) == (addresses.FACTORY, 5)


def test_naming_another_wallet_moves_nothing(chain, cold):
    salts, (address,) = fresh(cold)
    chain.pay(address, "USDC", Decimal(1))
    chain.send({"to": address, "value": 5})
    sweep(chain, Web3.to_checksum_address(os.urandom(20)), salts, USDC)
    assert (balance(chain, USDC, address), chain.web3.eth.get_balance(address)) == (10**6, 5)


def test_a_batch_of_fifty_costs_under_50_000_gas_an_address(chain, cold):
    salts, holders = fresh(cold, 50)
    batcher = chain.deploy("batcher")
    mint(chain, USDC, [batcher], 50)
    tell(chain, batcher, "pay_tokens(address,address[],uint256)", USDC, holders, 1)
    gas_each = sweep(chain, cold, salts, USDC)["gasUsed"] / 50
    print(gas_each)
    assert balance(chain, USDC, cold) == 50
    assert gas_each < 50_000


@pytest.mark.parametrize(("quirk", "moved"), [("", 100), ("false on success", 100), ("refuses", 0)])
def test_an_unlisted_token_is_recovered_whatever_it_returns(chain, cold, quirk, moved):
    salts, holders = fresh(cold)
    token = chain.deploy("odd_token")
    tell(chain, token, "set_quirk(string)", quirk)
    mint(chain, token, holders, 100)
    mint(chain, USDC, holders, 7)
    no_code = Web3.to_checksum_address(os.urandom(20))
    sweep(chain, cold, salts, token, no_code, chain.deploy("unpayable_wallet"), USDC)
    assert (balance(chain, token, cold), balance(chain, token, holders[0])) == (moved, 100 - moved)
    assert balance(chain, USDC, cold) == 7


def test_a_token_that_charges_on_top_moves_under_a_limit(chain, cold):
    salts, holders = fresh(cold)
    token = chain.deploy("odd_token")
    tell(chain, token, "set_quirk(string)", "fee on top")
    mint(chain, token, holders, 1010)
    chain.send(sweep_call(cold, salts, {token: 1000}))
    assert balance(chain, token, cold) == 1000


@pytest.mark.parametrize("quirk", ["reverts", "burns gas"])
def test_one_frozen_address_holds_up_neither_the_batch_nor_its_own_coin(chain, cold, quirk):
    salts, holders = fresh(cold, 3)
    token = chain.deploy("odd_token")
    tell(chain, token, "set_quirk(string)", quirk)
    mint(chain, token, holders, 100)
    chain.send({"to": holders[1], "value": 9})
    tell(chain, token, "freeze(address)", holders[1])
    sweep(chain, cold, salts, token)
    assert [balance(chain, token, holder) for holder in (*holders, cold)] == [0, 100, 0, 200]
    assert chain.web3.eth.get_balance(cold) == 9


def test_a_token_cannot_enter_the_factory_again(chain, cold):
    salts, holders = fresh(cold, 2)
    token = chain.deploy("odd_token")
    inner = sweep_call(Web3.to_checksum_address(os.urandom(20)), [], {})
    tell(
        chain,
        token,
        "call_on_transfer(address,bytes)",
        inner["to"],
        bytes.fromhex(inner["data"][2:]),
    )
    mint(chain, token, holders, 1)
    mint(chain, USDC, holders, 100)
    sweep(chain, cold, salts, token, USDC)
    assert (balance(chain, token, cold), balance(chain, USDC, cold)) == (2, 200)
    assert not any(chain.web3.eth.call({"to": token, "data": Web3.keccak(text="reentered()")[:4]}))


def test_a_contract_that_refuses_coin_still_gets_it(chain):
    wallet = chain.deploy("unpayable_wallet")
    salts, (address,) = fresh(wallet)
    chain.send({"to": address, "value": 11})
    sweep(chain, wallet, salts)
    assert chain.web3.eth.get_balance(wallet) == 11


def test_too_little_gas_fails_instead_of_skipping_tokens(chain, cold):
    salts, holders = fresh(cold)
    mint(chain, USDC, holders, 1)
    with pytest.raises(Web3Exception):
        chain.web3.eth.call({**sweep_call(cold, salts, {USDC: WHOLE_BALANCE}), "gas": 300_000})


def test_money_on_a_chain_that_trails_the_forks_can_be_swept(cold):
    with running_chain("old-z", 31399, "--hardfork", "paris", tokens=False) as old:
        deploy_factory(old)
        salts, (address,) = fresh(cold)
        for _ in range(2):
            old.send({"to": address, "value": 4})
            sweep(old, cold, salts)
        assert old.web3.eth.get_balance(cold) == 8
