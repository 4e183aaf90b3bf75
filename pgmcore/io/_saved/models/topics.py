"""What topic models save."""

from typing import Any

from pgmcore._checks import check_real
from pgmcore.io._saved.fields import HISTORY, Field, attribute, numbers, whole
from pgmcore.topic import LatentDirichletAllocation
from pgmcore.topic._lda import PRIOR_RANGE, check_components


def put_components(model: Any, saved: Any) -> None:
    model._topics = check_components(saved, (None, model.n_features_in_))


def read_prior(_: Any, key: str, saved: Any) -> float:
    return check_real(key, saved, *PRIOR_RANGE)


MODELS: dict[type, list[Field]] = {
    LatentDirichletAllocation: [
        Field("components", lambda own: own.components_, put_components),
        attribute("doc_topic_prior_", read_prior),
        attribute("topic_word_prior_", read_prior),
        attribute("n_batch_iter_", whole(1)),
        attribute("n_documents_seen_", numbers("", 0)),
        attribute("bound_", numbers("", 0, finite=False), optional=True),
        *HISTORY,
    ]
}
