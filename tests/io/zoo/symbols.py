import numpy as np

from pgmcore import hmm, network

SITES = {
    "ant": "ACGTTACAGGCTAACGTR-CATGA",
    "bee": "ACGTCACAGACTAACGTAACATTA",
    "cow": "ATGTCACGGACTACCGTAACNTGA",
    "dog": "ATGCCACGGGCTACCGAAACATGA",
}
MODELS = {
    "MarkovChain": (hmm.MarkovChain("bic", alpha=0.5, missing="?"), "ab?ababbabababaababababa"),
    "TreeModel": (
        network.TreeModel(
            np.array([4, 4, 5, 5, 5, -1]), "HKY", n_rates=2, invariant=True, leaf_names=list(SITES)
        ),
        SITES,
    ),
}
