import numpy as np

from pgmcore.network import BayesianNetwork, GaussianNode, Node
from tests.oracles import distributions


def binary(name, parents, *ones):
    """A node that is 1 with these probabilities, for each state of its one parent."""
    table = np.array([[1 - p, p] for p in ones])
    return Node(name, 2, list(parents), table if parents else table[0])


def network(*nodes):
    return BayesianNetwork.from_params(nodes)


def random_network(rng, n=6, zeros=0.0):
    """A network over "0", "1" and so on, and its full joint table."""
    sizes, nodes, joint = rng.integers(1, 4, n).tolist(), [], 1.0
    for v in range(n):
        scope = [*(u for u in rng.permutation(v).tolist() if rng.random() < 0.4), v]
        table = distributions(rng, [sizes[u] for u in scope], zeros)
        nodes.append(Node(str(v), sizes[v], list(map(str, scope[:-1])), table))
        joint = joint * table[tuple(np.indices(sizes)[scope])]
    return network(*nodes), joint


def hybrid():
    return network(
        Node("kind", ["a", "b"], [], [0.3, 0.7]),
        Node("tag", ["x", "y"], ["kind"], [[0.9, 0.1], [0.2, 0.8]]),
        GaussianNode("u", ["kind"], [0, 3], (), [1, 0.25]),
        GaussianNode("v", ["u", "kind"], 1, [[2], [-1]], 0.5),
    )
