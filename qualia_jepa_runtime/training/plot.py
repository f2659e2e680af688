"""A round's plot: for each fault, histograms of its score on normal and on faulty steps."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from qualia_core.storage.files import write_atomically
from qualia_jepa_runtime.model.scores import FAULTS
from qualia_jepa_runtime.registry.records import Round
from qualia_jepa_runtime.training.evaluate import Evaluation

BARS, BAR_PX, MARGIN_PX = 48, 6, 24
TOP_PX, FLOOR_PX = 96, 280
NORMAL, FAULTY, INK = (40, 110, 190, 170), (220, 90, 40, 170), (30, 30, 30)


def save_plot(path: Path, evaluation: Evaluation, entry: Round) -> None:
    panel_px = BARS * BAR_PX + MARGIN_PX
    image = Image.new("RGB", (len(FAULTS) * panel_px + MARGIN_PX, FLOOR_PX + 56), "white")
    draw, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(14)
    verdict = entry.verdict if entry.generation else "refused"
    title = f"Round {entry.number}, candidate {entry.candidate[:12]}: {verdict}"
    draw.text((MARGIN_PX, 12), title, INK, font)
    draw.text((MARGIN_PX, 34), f"{len(evaluation.rows)} held-out steps", NORMAL[:3], font)
    draw.text((MARGIN_PX + 160, 34), "the same, with the fault injected", FAULTY[:3], font)

    for panel, fault in enumerate(FAULTS):
        left = MARGIN_PX + panel * panel_px
        both = np.nan_to_num(
            [getattr(evaluation.normal, fault), evaluation.faulty[fault]], posinf=0, neginf=0
        )
        low, high = map(float, np.quantile(both, (0.002, 0.998)))
        high = max(high, low + 1)
        counts = [np.histogram(side.clip(low, high), BARS, (low, high))[0] for side in both]
        for colour, fractions in zip((NORMAL, FAULTY), counts / np.max(counts), strict=True):
            for bar in map(int, np.flatnonzero(fractions)):
                x, top = left + bar * BAR_PX, FLOOR_PX - fractions[bar] * (FLOOR_PX - TOP_PX)
                draw.rectangle((x, top, x + BAR_PX - 1, FLOOR_PX), colour)
        draw.line((left, FLOOR_PX, left + BARS * BAR_PX, FLOOR_PX), INK)
        draw.text((left, TOP_PX - 26), f"{fault}: AUROC {evaluation.auroc(fault):.3f}", INK, font)
        draw.text((left, FLOOR_PX + 8), f"score, from {low:.1f} to {high:.1f} nats", INK, font)

    image.save(png := io.BytesIO(), "PNG")
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, png.getvalue())
