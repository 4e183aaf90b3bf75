import numpy as np

from pgmcore import mrf

WAVES = np.sin(np.arange(1, 145) ** 2 * 1.1).reshape(24, 3, 2)
IMAGE = WAVES + 2 * (np.arange(24) // 8 % 2)[:, None, None]
POSITIONS = 2 * WAVES + [[0, 0], [5, 1], [-2, 7]]

MODELS = {
    "ImageSegmenter": (mrf.ImageSegmenter(contrast=0.5, random_state=0), IMAGE),
    "StarModel": (mrf.StarModel(root=1), POSITIONS),
    "ConstellationModel": (mrf.ConstellationModel(root=2), POSITIONS),
}
