"""`mltk.Run`: a run's folder, which also predicts."""

from typing import Any

from mltk.core.runs import store


class Run(store.Run):
    """A run folder. It can stand wherever a path can.

    Attributes:
        path: The folder.
        metrics: The scores under "valid" and, if there was test data, under "test".
        history: A dictionary for each epoch.
    """

    def predict(self, data: Any, **options: Any) -> Any:
        """Return what `Model.predict` does: from the run's exported file, or else from torch."""
        from mltk.exports.unexported import open_run  # It imports torch.

        return open_run(self).predict(data, **options)
