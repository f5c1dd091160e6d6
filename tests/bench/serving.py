"""`clef predict --url` against a mock server that takes 50 ms a request."""

import time

from tests.bench.timing import CLEF, header, row, timed
from tests.support.mock_server import MockServer, requests
from tests.support.running import write_lines

LATENCY = 0.05


def serving(data, seed, peers, rounds=200):
    """predict --url, as a share of the ideal rate."""
    data.mkdir(parents=True, exist_ok=True)
    header("Connections", "Requests", "Requests/s, start-up included", "Share of the ideal rate", "Peak MB")
    for connections in (4, 16, 64):
        path = write_lines(data / "serving-requests.jsonl", requests(rounds * connections))
        with MockServer(lambda _: time.sleep(LATENCY)) as server:
            flags = "--url", server.url, "--concurrency", connections, "-o", data / "serving-predictions.jsonl"
            timing = timed([*CLEF, "predict", path, *flags])
        rate = len(server.seen) / timing.seconds
        share = rate / (connections / LATENCY)
        row(connections, f"{len(server.seen):,}", f"{rate:.0f}", f"{share:.0%}", f"{timing.megabytes:.0f}")
