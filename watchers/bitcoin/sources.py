"""The nodes that a network of the Bitcoin family is read from."""

from functools import partial

from gateway.infra.net.outbound import HttpClient
from gateway.networks.bitcoin.network import BitcoinNetwork
from watchers.bitcoin.core import CoreSource
from watchers.bitcoin.esplora import EsploraSource
from watchers.source import Makers


def sources_of(network: BitcoinNetwork, client: HttpClient) -> Makers:
    return {
        **{url: partial(CoreSource, network, client, url) for url in network.rpc_urls},
        **{url: partial(EsploraSource, network, client, url) for url in network.esplora_urls},
    }
