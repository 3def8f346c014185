"""skada, on the same features."""

import numpy as np

from uda.adapt.data.features import Features

from .features import accuracy


def skada_accuracies(source: Features, target: Features) -> dict[str, float]:
    import skada
    from sklearn.linear_model import LogisticRegression

    known, unknown = source.values().numpy(), target.values().numpy()
    both = np.concatenate([known, unknown])
    labels = np.concatenate([source.labels.numpy(), np.full(len(unknown), -1)])
    domains = np.repeat([1, -1], [len(known), len(unknown)])
    pipelines = {
        "subspace alignment": skada.SubspaceAlignment(LogisticRegression(max_iter=300), n_components=64),
        "CORAL": skada.CORAL(LogisticRegression(max_iter=300)),
    }
    results = {}
    for name, pipeline in pipelines.items():
        predicted = pipeline.fit(both, labels, sample_domain=domains).predict(
            unknown, sample_domain=domains[len(known) :]
        )
        results[name] = accuracy(predicted.tolist(), source, target)
    return results
