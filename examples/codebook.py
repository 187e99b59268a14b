"""Compress 5,000 rows to 60 weighted ones, and see that the distribution survives."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import energy_distance
from sklearn.cluster import KMeans

from wqstream import batch

rng = np.random.default_rng(0)
x = rng.gamma(2.0, size=5000)
data = np.column_stack([x, np.sin(x) + rng.normal(scale=0.25, size=5000)])

centres = KMeans(60, random_state=0).fit(data).cluster_centers_
summaries = {
    "k-means, equal weights": (centres, np.full(60, 1 / 60)),
    "k-means, match_weights": (centres, batch.match_weights(centres, data)),
    "compress": batch.compress(data, 60),
}

figure, axes = plt.subplots(2, 3, figsize=(12, 6), sharex=True, sharey="row", layout="constrained")
for (name, (points, weights)), top, bottom in zip(summaries.items(), *axes, strict=True):
    distance = energy_distance(points[:, 0], x, weights)
    print(f"{name:24} mean of x {weights @ points[:, 0]:.3f}, energy distance {distance:.3f}")
    top.scatter(*data.T, s=2, color="0.8")
    top.scatter(*points.T, s=2000 * weights, color="C0")
    top.set_title(name)
    bottom.ecdf(x, color="0.7", linewidth=4, label="all rows")
    bottom.ecdf(points[:, 0], weights, color="C0", label="60 weighted points")
    bottom.set_xlabel("x")
print(f"{'all rows':24} mean of x {x.mean():.3f}")

axes[0, 0].set_ylabel("y (a point's area is its weight)")
axes[1, 0].set_ylabel("share of the weight below x")
axes[1, 0].legend(loc="lower right")
figure.savefig("compression.png", dpi=120)
print("Wrote compression.png")
