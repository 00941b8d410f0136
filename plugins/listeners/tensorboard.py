"""Writes each run's curves for TensorBoard, if that is installed: `tensorboard --logdir runs`."""

import time
from importlib.util import find_spec

from mltk import plugins

MLTK_API = 1


@plugins.hookimpl
def mltk_event(event: plugins.Event) -> None:
    if event.name not in ("epoch", "end") or find_spec("tensorboard") is None:
        return
    from tensorboard.compat.proto import event_pb2, summary_pb2
    from tensorboard.summary.writer.record_writer import RecordWriter

    prefix = "valid/" if event.name == "end" else ""
    values = [
        summary_pb2.Summary.Value(tag=prefix + name, simple_value=value)
        for name, value in event.values.items()
        if isinstance(value, float)
    ]
    record = event_pb2.Event(
        wall_time=time.time(),
        step=event.values.get("epoch", 0),
        summary=summary_pb2.Summary(value=values),
    )
    # Appending a record at a time keeps no writer open, so a killed run loses nothing.
    folder = event.run / "tensorboard"
    folder.mkdir(exist_ok=True)
    with (folder / "events.out.tfevents.mltk").open("ab") as file:
        RecordWriter(file).write(record.SerializeToString())
