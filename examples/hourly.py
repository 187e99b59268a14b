"""Recompute a batch entropy on the hour, on another thread, while rows keep arriving."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import numpy as np

import wqstream as wq
from wqstream import batch

HOUR, START = timedelta(hours=1), datetime(2026, 3, 2, 8)


def readings():
    """Yield six readings a minute, from a machine whose vibration triples at 11:00."""
    noise = np.random.default_rng(0).normal(size=(6 * 360 + 1, 2))
    for row, (flow, vibration) in enumerate(noise):
        t = START + row * HOUR / 360
        yield {"flow": 30 + flow, "vibration": vibration * (3 if t.hour >= 11 else 1)}, t
        time.sleep(0.0002)


def report(result):
    print(f"{result.time:%H:%M}, row {result.row}: {result.error or f'{result.value:.2f} nats'}")


batch.entropy(np.random.default_rng(0).normal(size=(360, 2)))  # Compile before the rows come.
reservoir = wq.WeightedReservoir(max_age=HOUR)
with (
    ThreadPoolExecutor(1) as executor,
    wq.Periodic(reservoir, batch.entropy, HOUR, executor, on_result=report) as hourly,
):
    for x, t in readings():
        reservoir.update(x, t=t)
print(f"{hourly.n_skipped} snapshots were skipped, and {hourly.n_failed} jobs failed")
