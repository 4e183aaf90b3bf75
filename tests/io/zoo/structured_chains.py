import numpy as np

from pgmcore import hmm

ROWS = np.arange(24)
LEVELS = np.sin(1.7 * ROWS[:, None] ** 2) + 4 * (ROWS[:, None] // 6 % 2)
ARCS = [(0, 0), (0, 1), (1, 2), (2, 2), (2, 3), (3, 3), (3, 1), (2, 4)]
MODELS = {
    "SemiMarkovHMM": (hmm.SemiMarkovHMM(None, 2, max_duration=8, random_state=0), LEVELS),
    "GraphHMM": (
        hmm.GraphHMM(
            None,
            ARCS,
            components=[0, -1, 1, 0, -1],
            start_states=[0],
            end_states=[4],
            alpha=0.5,
            random_state=0,
        ),
        LEVELS,
    ),
    "ProfileHMM": (
        hmm.ProfileHMM(["AC-GT", "A--GT", "ACTG-"], wildcards="N"),
        ["ACGT", "AGT", "ACTTGT", "ANGT", "CG", "ACGA"],
    ),
}
