"""Forecast ten frames of moving digits from the ten before (Seo, Defferrard, Vandergheynst and Bresson, 2016)."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageDraw
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pixel_shuffle, pixel_unshuffle

from stforecast.atomic import atomic_write
from stforecast.graphs.builders import grid_graph
from stforecast.nn import FCLSTM, GCRN, ChebGraph, ConvLSTM
from stforecast.nn.cells import State
from stforecast.papers.corpora.digits import FRAMES, moving_digits, read_digits
from stforecast.papers.lab import Batch, Batches, Lab, averaged
from stforecast.papers.recipe import Recipe, Result, Setup
from stforecast.training.task import Step, Task

SEEN = FRAMES // 2
PICTURE = "frames.png"
_PATCH = 4
_CHANNELS = _PATCH**2
_KERNEL = 5
_SCORING_BATCH = 32
_INK_LOGIT = -3.0  # about a twentieth of a frame is ink
_PUBLISHED = {
    "moving": {"gcrn_3": "3866", "gcrn_5": "3495", "gcrn_7": "3400", "gcrn_9": "3395", "conv_lstm": "3851"},
    "rotating": {"gcrn_3": "4367", "gcrn_5": "3932", "gcrn_7": "3803", "gcrn_9": "3814", "conv_lstm": "4339"},
}


class VideoSetup(Setup):
    batch_size: int = Field(ge=1)
    frame_size: int = Field(ge=2 * _PATCH, multiple_of=_PATCH)
    hidden: int = Field(ge=1)
    fc_hidden: int = Field(ge=1)
    most_terms: int = Field(ge=3)  # Model 2 is trained with 3, 5, … terms, up to these
    validation_sequences: int = Field(ge=1)
    test_sequences: int = Field(ge=1)


class FramePredictor(Task):
    """An encoder, a decoder with no input that starts from its state, and a read-out, on frames cut into patches."""

    def __init__(self, layer: Callable[[int], nn.Module], read_out: nn.Linear) -> None:
        super().__init__()
        self.encoder, self.decoder, self.read_out = layer(_CHANNELS), layer(0), read_out
        nn.init.constant_(read_out.bias, _INK_LOGIT)

    def recur(self, layer: nn.Module, patches: Tensor, state: State | None) -> tuple[Tensor, State]:
        """Run a recurrent layer over `patches` [batch, time, row, column, channel]."""
        return layer(patches, state)

    def forward(self, batch: Batch) -> Tensor:
        """The logits [batch, time, height, width] of the frames after those seen."""
        patches = pixel_unshuffle(batch[0][:, :SEEN, None], _PATCH).movedim(2, -1).contiguous()
        _, state = self.recur(self.encoder, patches, None)
        outputs, _ = self.recur(self.decoder, patches[..., :0], state)
        return pixel_shuffle(self.read_out(outputs).reshape(patches.shape).movedim(-1, 2), _PATCH)[:, :, 0]

    def step(self, batch: Batch) -> Step:
        future = batch[0][:, SEEN:]
        return averaged(
            binary_cross_entropy_with_logits(self(batch), future, reduction="sum") / len(future), len(future)
        )


class GraphPredictor(FramePredictor):
    """Model 2 on the graph that joins each patch to the eight around it."""

    def __init__(self, setup: VideoSetup, terms: int) -> None:
        layer = partial(GCRN, hidden=setup.hidden, cheb_terms=terms, cell="lstm", peepholes=True)
        super().__init__(layer, nn.Linear(setup.hidden, _CHANNELS))
        side = setup.frame_size // _PATCH
        grid_cells, points = np.arange(side**2).reshape(side, side), np.indices((side, side)).reshape(2, -1).T
        grid = grid_graph(tuple(map(str, grid_cells.flat)), grid_cells, wraps=False, points=points, geographic=False)
        self.graph = ChebGraph(torch.from_numpy(grid.edges), torch.from_numpy(grid.weights).float(), side**2)

    def recur(self, layer: nn.Module, patches: Tensor, state: State | None) -> tuple[Tensor, State]:
        return layer(patches.flatten(2, 3), self.graph, state)


def conv_predictor(setup: VideoSetup) -> FramePredictor:
    layer = partial(ConvLSTM, hidden=setup.hidden, kernel_size=_KERNEL, peepholes=True)
    return FramePredictor(layer, nn.Linear(setup.hidden, _CHANNELS))


def flat_predictor(setup: VideoSetup) -> FramePredictor:
    layer = partial(FCLSTM, (setup.frame_size // _PATCH) ** 2, hidden=setup.fc_hidden, peepholes=True)
    return FramePredictor(layer, nn.Linear(setup.fc_hidden, setup.frame_size**2))


def models(setup: VideoSetup) -> dict[str, tuple[str, Callable[[], FramePredictor]]]:
    return {
        **{
            f"gcrn_{k}": (f"Model 2, {k} terms", partial(GraphPredictor, setup, k))
            for k in range(3, setup.most_terms + 1, 2)
        },
        "conv_lstm": (f"ConvLSTM {_KERNEL}×{_KERNEL}", partial(conv_predictor, setup)),
        "fc_lstm": ("FC-LSTM", partial(flat_predictor, setup)),
    }


def _compare(motion: str, digits: list[Tensor], setup: VideoSetup, lab: Lab) -> tuple[list[Result], dict[str, Tensor]]:
    """Each model's loss on the same sequences, and the first test sequence with each forecast of it."""

    def sequences(split: int, count: int, step: int = 0) -> Tensor:
        random = np.random.default_rng([setup.seed, split, step])
        return moving_digits(digits[split], count, setup.frame_size, motion == "rotating", random)

    validation, test = (
        [(frames,) for frames in sequences(split, count).split(_SCORING_BATCH)]
        for split, count in ((1, setup.validation_sequences), (2, setup.test_sequences))
    )
    batches = Batches(lambda step: (sequences(0, setup.batch_size, step),), validation)
    shown = test[0][0][0]
    figures, strips = [], {f"{motion.capitalize()}: seen": shown[:SEEN], f"{motion.capitalize()}: truth": shown[SEEN:]}
    for name, (label, build) in models(setup).items():
        task, label = lab.train(f"{motion}_{name}", build, batches), f"{motion.capitalize()}: {label}"
        loss = lab.score(task, test, "loss")
        figures.append(Result(label, f"{motion}_{name}_cross_entropy", [loss], _PUBLISHED[motion].get(name, ""), 0))
        strips[label] = lab.apply(task, [(shown[None],)])[0][0].sigmoid().cpu()
    return figures, strips


def _picture(strips: Mapping[str, Tensor]) -> Image.Image:
    """A row of frames for each strip, beside its label."""
    margin, width, height = 330, 1160, 120
    picture = Image.new("L", (margin + width + 10, (height + 6) * len(strips)), "white")
    for row, (label, frames) in enumerate(strips.items()):
        parted, top = nn.functional.pad(frames.float(), (0, 1), value=1), (height + 6) * row + 3
        strip = Image.fromarray((255 * np.hstack(list(parted.numpy()))).astype(np.uint8))
        picture.paste(strip.resize((width, height), Image.Resampling.NEAREST), (margin, top))
        plain = label.replace("×", "x")  # Pillow's own font has little but ASCII
        ImageDraw.Draw(picture).text((margin - 12, top + height / 2), plain, "black", anchor="rm", font_size=17)
    return picture


def _run(digits: list[Tensor], setup: VideoSetup, lab: Lab) -> list[Result]:
    (moving, upper), (rotating, lower) = (_compare(motion, digits, setup, lab) for motion in _PUBLISHED)
    with atomic_write(lab.folder / PICTURE) as draft:
        _picture(upper | lower).save(draft, "png")
    return moving + rotating


RECIPE = Recipe(
    about="GCRN Model 2, ConvLSTM and FC-LSTM forecast moving digits (Seo et al. 2016)",
    measure="Test cross-entropy, summed over the pixels of ten frames",
    load=lambda setup: read_digits(setup.frame_size),
    run=_run,
    default=VideoSetup(
        steps=1000,
        learning_rate=0.015,
        precision="auto",
        batch_size=8,
        frame_size=32,
        hidden=32,
        fc_hidden=256,
        most_terms=7,
        validation_sequences=64,
        test_sequences=512,
    ),
    full={
        "steps": 100_000,
        "learning_rate": 1e-3,
        "optimizer": "rmsprop",
        "schedule": "constant",
        "batch_size": 16,
        "frame_size": 64,
        "hidden": 256,
        "fc_hidden": 2048,
        "most_terms": 9,
        "validation_sequences": 2000,
        "test_sequences": 3000,
    },
    differences="The published figures are sums over 64×64 frames, so smaller frames can only be compared by rank. "
    "The sequences are generated from 5,000 digits, and the network's shape is inferred from its parameter counts.",
)
