from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.detection.feature_spec import FeatureSpec
from movseg.training.detector.sampling import WindowTargets

feature_store = pytest.importorskip("movseg.training.detector.feature_store")

SPEC = FeatureSpec("sift", "window", 2)


@given(st.integers(0, 1000), st.sampled_from([1, 2, 4, 8]))
def test_product_quantizer_maps_each_subvector_to_its_nearest_centroid(seed, subvector_length):
    rng = np.random.default_rng(seed)
    quantizer = feature_store.ProductQuantizer(rng.normal(size=(3, 256, subvector_length)))
    subvectors = rng.normal(size=(20, 3, subvector_length))
    decoded = quantizer.decode_vectors(quantizer.encode_vectors(subvectors.reshape(20, -1)))
    errors = np.linalg.norm(decoded.reshape(subvectors.shape) - subvectors, axis=2)
    distances = np.linalg.norm(subvectors[:, :, None] - quantizer.centroids, axis=3)
    assert errors == pytest.approx(distances.min(2))


def test_product_quantizer_fits_fewer_vectors_than_centroids_exactly():
    vectors = np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)
    quantizer = feature_store.ProductQuantizer.fit(vectors, 4)
    assert quantizer.decode_vectors(quantizer.encode_vectors(vectors)) == pytest.approx(vectors, abs=1e-5)


def test_store_yields_each_window_once_with_its_targets_and_the_reported_error(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_store, "SHUFFLE_BUFFER_BYTES", 1000)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 5, 16)).astype(np.float32)
    quantizer = feature_store.ProductQuantizer.fit(features.reshape(-1, 16), 4)
    store = feature_store.QuantizedFeatureStore(tmp_path, {SPEC: quantizer})

    def make_examples(indices):
        return {SPEC: features[indices]}, WindowTargets(indices, np.maximum(indices - 9, -1), indices)

    indices_by_record = {"a": np.arange(280), "empty": np.arange(0), "b": np.arange(280, 300)}
    record_names = list(indices_by_record)
    for record_name, indices in indices_by_record.items():
        store.add_record(record_name, partial(make_examples, indices))

    batches = list(store.iter_batches([SPEC], record_names, rng))
    indices = np.concatenate([targets.labels for _, targets in batches])
    errors = np.vstack([decoded for decoded, _ in batches]) - features[indices].reshape(300, -1)
    statistics = store.get_statistics(record_names)
    assert sorted(indices) == list(range(300))
    assert statistics["relative_squared_error"] == pytest.approx(
        (errors**2).sum() / (features**2).sum(), 1e-3
    )
    assert statistics["relative_squared_error"] < 0.15
    assert statistics["float32_bytes"] == 16 * statistics["code_bytes"] == features.nbytes
    regression_batches = store.iter_batches([SPEC], record_names, rng, regression_only=True)
    assert sum(len(decoded) for decoded, _ in regression_batches) == 291
