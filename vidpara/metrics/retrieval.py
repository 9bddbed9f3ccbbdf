"""How well a joint embedding finds each video's own text."""

from torch import Tensor


def retrieval_scores(videos: Tensor, texts: Tensor) -> dict[str, float]:
    """Return recall at 1, 5 and 10, ×100 and averaged over both directions, and ``recall``, their mean."""
    similarity = videos @ texts.T
    own = similarity.diagonal()
    ranks = [(similarity >= own[:, None]).sum(1), (similarity >= own).sum(0)]  # Ties count against it.
    recalls = {f"recall{k}": 50 * sum(float((rank <= k).float().mean()) for rank in ranks) for k in (1, 5, 10)}
    return recalls | {"recall": sum(recalls.values()) / len(recalls)}
