"""The error on molecules over random splits: `auto`, single families, and chemprop if installed."""

import logging
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd
from common import arguments

import mltk

SETS = {
    "esol": ("esol/delaney-processed.csv", "measured log solubility in mols per litre"),
    "lipophilicity": ("lipophilicity/Lipophilicity.csv", "exp"),
}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "auto": ("auto", {}),
    "trees": ("trees", {}),
    "plain": ("gnn", {}),
    "gin": ("gnn", {"edge_features": True, "descriptors": True}),
    "dmpnn": ("gnn", {"conv": "dmpnn", "descriptors": True}),
}


def ours(model: str, train: pd.DataFrame, test: pd.DataFrame, **given: Any) -> tuple[float, float]:
    """Return the RMSE on the test rows and on the validation rows, as the run scores them."""
    family, options = MODELS[model]
    options = options | {"split": "random"}  # As the test rows are drawn, and as chemprop does.
    with tempfile.TemporaryDirectory() as folder:
        run = mltk.train(family, train, test=test, out=folder, smiles="smiles", **options, **given)
        return run.metrics["test"]["rmse"], run.metrics["valid"]["rmse"]


def chemprop(train: pd.DataFrame, test: pd.DataFrame, seed: int) -> tuple[float, float]:
    """The defaults of `chemprop train`: 50 epochs, and the best of them on a ninth of the rows."""
    import lightning
    import torch
    from chemprop import data, models, nn

    def dataset(frame: pd.DataFrame) -> Any:
        rows = zip(frame["smiles"].str.strip(), frame[["y"]].to_numpy(), strict=True)
        return data.MoleculeDataset([data.MoleculeDatapoint.from_smi(*row) for row in rows])

    lightning.seed_everything(seed, verbose=False)
    valid, train = train[: len(train) // 9], train[len(train) // 9 :]
    fitted, held = dataset(train), dataset(valid)
    held.normalize_targets(scaler := fitted.normalize_targets())
    fitted.cache = held.cache = True
    head = nn.RegressionFFN(output_transform=nn.UnscaleTransform.from_standard_scaler(scaler))
    model = models.MPNN(nn.BondMessagePassing(), nn.NormAggregation(), head)
    with tempfile.TemporaryDirectory() as folder:
        best = lightning.pytorch.callbacks.ModelCheckpoint(folder, monitor="val_loss")
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=50, callbacks=[best], **quiet)
        trainer.fit(
            model, data.build_dataloader(fitted), data.build_dataloader(held, shuffle=False)
        )
        model = models.MPNN.load_from_checkpoint(best.best_model_path)

    def rmse(frame: pd.DataFrame) -> float:
        loader = data.build_dataloader(dataset(frame), shuffle=False, drop_last=False)
        answers = torch.cat(trainer.predict(model, loader))[:, 0].numpy()
        return float(np.sqrt(np.mean((answers - frame["y"].to_numpy()) ** 2)))

    return rmse(test), rmse(valid)


def main() -> None:
    parser = arguments(__doc__, list(SETS))
    parser.add_argument("--model", nargs="+", choices=[*MODELS, "chemprop"], default=["auto"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--max-time", type=float, default=570)
    parser.add_argument("--verbose", action="store_true")
    given = parser.parse_args()
    if given.verbose:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("mltk").setLevel(logging.INFO)
    for name in given.only:
        file, target = SETS[name]
        frame = pd.read_csv(given.data / file).rename(columns={target: "y"})[["smiles", "y"]]
        for model in given.model:
            for seed in given.seeds:
                shuffled = frame.sample(frac=1, random_state=seed)
                began, cpu = time.perf_counter(), time.process_time()
                test, train = shuffled[: len(frame) // 10], shuffled[len(frame) // 10 :]
                if model == "chemprop":
                    scores = chemprop(train, test, seed)
                else:
                    scores = ours(model, train, test, seed=seed, max_time=given.max_time)
                print(
                    f"{name}, {model}, split {seed}: RMSE {scores[0]:.3f} ({scores[1]:.3f} in "
                    f"validation), in {time.perf_counter() - began:.0f} s "
                    f"({time.process_time() - cpu:.0f} s of this process's CPU)",
                    flush=True,
                )


if __name__ == "__main__":
    main()
