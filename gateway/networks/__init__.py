"""A subpackage per chain family: settings, addresses, URIs, node client, contracts."""
