"""What a load balancer and Prometheus ask of a process."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

http = httpx.Client(
    trust_env=False, verify=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0)
)


def status_of(url):
    try:
        return http.get(url).status_code
    except httpx.TransportError:
        return None


def metrics_at(port):
    """By the name without its prefix, and then the labels' values."""
    text = http.get(f"http://127.0.0.1:{port}/metrics").raise_for_status().text
    return {
        (sample.name.removeprefix("tillwatch_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
