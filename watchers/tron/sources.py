"""A Tron network's feeds, one for each URL."""

from functools import partial

from gateway.infra.net.outbound import HttpClient
from gateway.networks.tron.network import TronNetwork
from watchers.source import Makers
from watchers.tron.node import NodeFeed
from watchers.tron.trongrid import TronGridFeed


def sources_of(network: TronNetwork, client: HttpClient) -> Makers:
    return {
        url: partial(TronGridFeed if url in network.trongrid_urls else NodeFeed, network, api)
        for url, api in network.apis(client).items()
    }
