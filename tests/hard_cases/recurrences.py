"""Recurrences of any length, in every variant. The long ones hand their state from pass to pass."""

from pyweb.host.doctor.recurrent_layers import LINEAR_ATTENTION_OPSET, linear_attention, recurrent

from tests.graphs import reference
from tests.hard_cases import hard_case

RAGGED = {"size": 18, "batch": 5, "direction": "bidirectional", "inputs": "blhcp"}


def over_lengths(name, layers, axes, **options):
    body, _, constants, outputs = layers[0]
    runs = [layer.feeds for layer in layers]
    return hard_case(name, body, runs, constants, outputs=outputs, axes=axes, **options)


def cases():
    yield over_lengths(
        "an LSTM over thousands of steps",
        [recurrent("LSTM", size=16, steps=n) for n in (1000, 5500, 3)],
        {"x": ["steps", 1, 5]},
    )
    for cell, variants in [
        ("LSTM", "hardware, recurrence=split"),
        ("GRU", "hardware, recurrence=split"),
        ("GRU", "hardware, recurrence=workgroup"),
        ("LSTM", "software, recurrence=serial"),
    ]:
        yield over_lengths(
            f"{cell} with ragged lengths on {variants}",
            [recurrent(cell, "clip = 2.5", steps=n, **RAGGED) for n in (6, 5)],
            {"x": ["steps", 5, 5]},
            variants=variants,
        )
    layers = [linear_attention("gated_delta", tokens=n, depth=6, width=3) for n in (3500, 2)]
    yield over_lengths(
        "linear attention over more tokens than a pass takes",
        layers,
        {name: [2, "tokens", x.shape[2]] for name, x in layers[0].feeds.items() if x.ndim == 3},
        expected=reference,
        opset=LINEAR_ATTENTION_OPSET,
    )
