"""The curve of the paper's Figure 7: the members' spread (eq. 34) beside a prediction interval."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.tree import DecisionTreeRegressor

from wqstream.batch import WeightedEnsembleRegressor

rng = np.random.default_rng(0)
x, grid = rng.uniform(-5, 5, 400), np.linspace(-5, 5, 2000)
truth = 50 * np.sin(grid) + grid**2
y = 50 * np.sin(x) + x**2 + rng.normal(scale=10, size=len(x))
new_y = truth + rng.normal(scale=10, size=len(grid))

models = {
    "The paper's: 20 trees, eq. 33": WeightedEnsembleRegressor(
        DecisionTreeRegressor(max_depth=5), n_estimators=20, objective="information"
    ),
    "The default": WeightedEnsembleRegressor(),
}

figure, axes = plt.subplots(1, 2, figsize=(12, 5), sharey=True, layout="constrained")
for (name, model), axis in zip(models.items(), axes, strict=True):
    model.fit(x[:, None], y)
    mean, spread = model.predict(grid[:, None]), model.predict_spread(grid[:, None])
    bands = {
        "90% prediction interval": model.predict_interval(grid[:, None], coverage=0.9),
        "± 1.645 spreads": (mean - 1.645 * spread, mean + 1.645 * spread),
    }
    print(f"{name}: RMSE against the true curve {np.sqrt(np.mean((mean - truth) ** 2)):.2f}")
    for (band, (low, high)), opacity in zip(bands.items(), (0.2, 0.35), strict=True):
        label = f"{band} holds {np.mean((low <= new_y) & (new_y <= high)):.0%} of new rows"
        print(f"  {label}")
        axis.fill_between(grid, low, high, color="C0", alpha=opacity, linewidth=0, label=label)
    axis.plot(grid, mean, color="C0", label="prediction")
    axis.plot(grid, truth, ":", color="black", label="50 sin x + x²")
    axis.scatter(
        x, y, s=6, linewidth=0.5, facecolor="white", edgecolor="black", label="training rows"
    )
    axis.set(title=name, xlabel="x", ylim=(-90, 150))
    axis.legend(loc="upper right")

axes[0].set_ylabel("y")
figure.savefig("ensemble.png", dpi=120)
print("Wrote ensemble.png")
