"""A job's figures, as TensorBoard and the report should have them."""

import math
import struct
from collections import defaultdict


def float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def read_scalars(folder):
    """(step, time, value) by tag, through TensorBoard's own reader, which checks each checksum."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    assert events.file_version == 2
    return {
        tag: [(point.step, point.wall_time, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def by_layer(deltas):
    """(delta, ratio) by (step, layer), from the lines of deltas.jsonl."""
    layers = defaultdict(list)
    for line in deltas:
        layers[line["step"], line["layer"]].append(line)
    return {
        place: (
            math.hypot(*(line[key] for line in lines for key in ("a_delta", "b_delta"))),
            max(line["adapter_ratio"] for line in lines),
        )
        for place, lines in layers.items()
    }
