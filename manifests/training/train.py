"""Distributed XGBoost that saves its model after every round, and resumes from it.

Replace `load_shard` and PARAMETERS with your own.
"""

import json
import os
from pathlib import Path

import numpy as np
import xgboost as xgb
from rendezvous import joined

RANK = int(os.environ["RANK"])
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
ATTEMPT = int(os.environ["BERTH_ATTEMPT"])
FOLDER = Path(os.environ["BERTH_CHECKPOINT_DIR"])
CHECKPOINT = FOLDER / "model.ubj"
ROUNDS = int(os.environ["ROUNDS"])

# Without sampling of rows or columns, a resumed run grows the trees of an undisturbed one.
PARAMETERS = {"objective": "reg:squarederror", "max_depth": 5, "eta": 0.1, "nthread": 1}


def load_shard(number: int, rows: int) -> xgb.DMatrix:
    """Made-up data, the same for the same number."""
    random = np.random.default_rng(number)
    features = random.uniform(-1, 1, size=(rows, 20))
    signal = np.sin(3 * features[:, 0]) + 2 * features[:, 1] * features[:, 2]
    return xgb.DMatrix(features, label=signal + random.normal(0, 0.1, rows))


class Checkpoints(xgb.callback.TrainingCallback):
    """Notes each round as it begins, and saves the model as it ends."""

    def before_iteration(self, model: xgb.Booster, epoch: int, evals_log: object) -> bool:
        line = json.dumps({"attempt": ATTEMPT, "round": model.num_boosted_rounds()})
        print(line)
        with (FOLDER / "rounds.jsonl").open("a") as rounds:
            print(line, file=rounds)
        return False

    def after_iteration(self, model: xgb.Booster, epoch: int, evals_log: object) -> bool:
        # A crash leaves the old checkpoint or the new one, never a part. The draft is named after
        # the attempt, because a member on a lost node may still be writing its own.
        draft = FOLDER / f"draft-{ATTEMPT}"
        with draft.open("wb") as file:
            file.write(model.save_raw())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(CHECKPOINT)
        return False


def last_checkpoint() -> xgb.Booster | None:
    """Only rank 0 reads it, so that all agree even where the storage's caches lag."""
    saved = CHECKPOINT.read_bytes() if RANK == 0 and CHECKPOINT.exists() else b""
    saved = xgb.collective.broadcast(saved, root=0)
    return xgb.Booster(model_file=bytearray(saved)) if saved else None


def train() -> xgb.Booster:
    resumed = last_checkpoint()
    return xgb.train(
        PARAMETERS,
        load_shard(RANK, rows=50_000),
        num_boost_round=ROUNDS - (resumed.num_boosted_rounds() if resumed else 0),
        xgb_model=resumed,
        callbacks=[Checkpoints()] if RANK == 0 else [],
    )


def report(model: xgb.Booster) -> None:
    """Judges the model on a shard that no member trained on."""
    unseen = load_shard(WORLD_SIZE, rows=1_000)
    predictions = model.predict(unseen)
    (FOLDER / "predictions.json").write_text(json.dumps(predictions.tolist()))
    error = float(np.sqrt(np.mean((predictions - unseen.get_label()) ** 2)))
    Path(os.environ["BERTH_RESULT"]).write_text(json.dumps({"rmse": error}))


def main() -> None:
    with joined(RANK, WORLD_SIZE):
        model = train()
    if RANK == 0:
        report(model)


if __name__ == "__main__":
    main()
