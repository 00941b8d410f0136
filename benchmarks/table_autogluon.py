"""AutoGluon's `best_quality` on one split of tables.py, which runs this in AutoGluon's own Python.

It prints its error, its seconds and its milliseconds for one row, as JSON.
"""

import json
import os
import statistics
import sys
import tempfile
import time

import pandas as pd
from autogluon.tabular import TabularPredictor
from sklearn import metrics


def main(train: str, test: str, target: str, task: str, seconds: str, codes: str) -> None:
    kinds = dict.fromkeys(json.loads(codes), "category")
    seen, held = (pd.read_csv(file).astype(kinds) for file in (train, test))
    truth, classify = held.pop(target), task == "classify"
    problem = "regression"
    if classify:
        problem = "binary" if seen[target].nunique() == 2 else "multiclass"
    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor(
            target,
            problem_type=problem,
            eval_metric="log_loss" if classify else "root_mean_squared_error",
            path=folder,
            verbosity=0,
        )
        start, cores = time.perf_counter(), len(os.sched_getaffinity(0))
        predictor.fit(seen, presets="best_quality", time_limit=float(seconds), num_cpus=cores)
        spent = time.perf_counter() - start
        predictor.persist()  # Otherwise each call reads the models from the disk.
        predict = predictor.predict_proba if classify else predictor.predict
        answers, times = predict(held), []
        for row in range(15):
            start = time.perf_counter()
            predict(held.iloc[[row]])
            times.append(time.perf_counter() - start)
        weights = predictor.model_info(predictor.model_best)["children_info"]["S1F1"]
    if classify:
        error = metrics.log_loss(truth, answers.sort_index(axis=1), labels=sorted(answers))
    else:
        error = metrics.root_mean_squared_error(truth, answers)
    result = {"error": error, "seconds": spent, "row_ms": 1e3 * statistics.median(times)}
    print(json.dumps(result | {"weights": weights.get("model_weights")}))


if __name__ == "__main__":
    main(*sys.argv[1:])
