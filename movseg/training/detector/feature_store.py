"""The training windows' features on disk, compressed by product quantization and then by Blosc."""

import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import blosc2
import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from movseg.detection.feature_spec import FeatureSpec
from movseg.training.cache import RECORD_SUFFIX, Arrays, load_or_compute, read_record
from movseg.training.detector.sampling import NO_TARGET_CLASS, WindowTargets

CENTROID_COUNT = 256
KMEANS_ITERATION_COUNT = 5
BATCH_SIZE = 256
SHUFFLE_BUFFER_BYTES = 256 << 20
"""Codes are read and shuffled in chunks of this size, so memory does not grow with the store."""

WindowFeatures = Mapping[FeatureSpec, np.ndarray]
"""(N, pooling cells, Fisher vector length) float32 for each feature block."""


@dataclass(frozen=True)
class ProductQuantizer:
    """Splits a vector into M subvectors, and encodes each as the index of its nearest centroid.

    Attributes:
        centroids: (M, 256, subvector length) float32.
    """

    centroids: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray, subvector_length: int) -> "ProductQuantizer":
        """Run k-means on each subvector of (N, length) vectors, which are repeated if N < 256."""
        vectors = np.resize(vectors, (max(len(vectors), CENTROID_COUNT), vectors.shape[1]))
        kmeans = KMeans(
            CENTROID_COUNT, init="random", n_init=1, max_iter=KMEANS_ITERATION_COUNT, random_state=0
        )
        subspaces = np.hsplit(vectors, vectors.shape[1] // subvector_length)
        # One thread fixes the order of k-means' sums, which makes the result reproducible.
        # The warning reports duplicate centroids, which are harmless.
        with (
            threadpool_limits(1, "openmp"),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            return cls(np.stack([kmeans.fit(subvectors).cluster_centers_ for subvectors in subspaces]))

    @property
    def code_length(self) -> int:
        """M, the bytes per encoded vector."""
        return self.centroids.shape[0]

    @property
    def vector_length(self) -> int:
        return self.code_length * self.centroids.shape[2]

    def encode_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return (N, M) uint8 codes for (N, length) vectors."""
        codes = np.empty((len(vectors), self.code_length), np.uint8)
        half_squared_norms = np.vecdot(self.centroids, self.centroids) / 2
        for index, subvectors in enumerate(np.hsplit(vectors, self.code_length)):
            # The nearest centroid c to x maximizes x·c − |c|² / 2.
            scores = subvectors @ self.centroids[index].T
            scores -= half_squared_norms[index]
            codes[:, index] = scores.argmax(1)
        return codes

    def decode_vectors(self, codes: np.ndarray) -> np.ndarray:
        """Return (N, length) float32 vectors for (N, M) codes."""
        all_centroids = self.centroids.reshape(-1, self.centroids.shape[2])
        centroid_indices = codes + CENTROID_COUNT * np.arange(self.code_length)
        return all_centroids.take(centroid_indices, 0).reshape(len(codes), self.vector_length)


class QuantizedFeatureStore:
    """Holds one record of windows per image and mining round. A block's pooling cells share a quantizer."""

    def __init__(self, directory: Path, quantizers: Mapping[FeatureSpec, ProductQuantizer]) -> None:
        self._directory = directory
        self._quantizers = quantizers

    def add_record(
        self, record_name: str, compute_examples: Callable[[], tuple[WindowFeatures, WindowTargets]]
    ) -> None:
        """Store the result of `compute_examples`, which is not called if the record already exists."""
        load_or_compute(
            self._get_record_path(record_name), lambda: self._compress_examples(*compute_examples())
        )

    def iter_batches(
        self,
        specs: Sequence[FeatureSpec],
        record_names: Sequence[str],
        rng: np.random.Generator,
        *,
        regression_only: bool = False,
    ) -> Generator[tuple[np.ndarray, WindowTargets]]:
        """Make one shuffled pass over the records.

        Args:
            specs: Feature blocks to decode, in column order.
            regression_only: Skip the windows that have no regression target.

        Yields:
            (B, total feature length) float32 features and their targets, with B <= `BATCH_SIZE`.
        """
        for chunk in self._iter_chunks(specs, rng.permutation(record_names).tolist()):
            has_target = chunk["target_class_ids"] != NO_TARGET_CLASS
            shuffled_indices = rng.permutation(np.flatnonzero(has_target | (not regression_only)))
            for start in range(0, len(shuffled_indices), BATCH_SIZE):
                indices = shuffled_indices[start : start + BATCH_SIZE]
                features = np.hstack([self._decode_block(spec, chunk[spec.key][indices]) for spec in specs])
                yield features, WindowTargets(*(chunk[name][indices] for name in WindowTargets._fields))

    def get_feature_length(self, spec: FeatureSpec) -> int:
        """Return the number of columns that `spec` has in a batch."""
        return len(spec.cells_xyxy) * self._quantizers[spec].vector_length

    def get_statistics(self, record_names: Sequence[str]) -> dict[str, float]:
        """Return the records' size and quantization error, as stored under `store` in report.json."""
        window_count, totals = 0, np.zeros(5)
        for record_name in record_names:
            record = read_record(self._get_record_path(record_name), ["target_class_ids", "statistics"])
            window_count += len(record["target_class_ids"])
            totals += record["statistics"]
        float32_bytes, code_bytes, blosc_bytes, squared_error, squared_norm = totals.tolist()
        return {
            "windows": window_count,
            "float32_bytes": int(float32_bytes),
            "code_bytes": int(code_bytes),
            "blosc_bytes": int(blosc_bytes),
            "relative_squared_error": squared_error / squared_norm,
        }

    def _compress_examples(self, features: WindowFeatures, targets: WindowTargets) -> Arrays:
        record = {**targets._asdict(), "statistics": np.zeros(5)}
        for spec, block in features.items():
            vectors = block.reshape(-1, block.shape[2])
            codes = self._quantizers[spec].encode_vectors(vectors)
            compressed_codes = blosc2.compress2(codes.tobytes(), typesize=1, clevel=1, nthreads=1)
            record[spec.key] = np.frombuffer(compressed_codes, np.uint8)
            errors = self._quantizers[spec].decode_vectors(codes) - vectors
            byte_counts = vectors.nbytes, codes.nbytes, len(compressed_codes)
            record["statistics"] += (*byte_counts, np.vdot(errors, errors), np.vdot(vectors, vectors))
        return record

    def _iter_chunks(self, specs: Sequence[FeatureSpec], record_names: Sequence[str]) -> Generator[Arrays]:
        """Yield the concatenated codes and targets of consecutive records."""
        records: list[Arrays] = []
        buffered_bytes = 0
        for read_count, record_name in enumerate(record_names, 1):
            records.append(self._read_codes(record_name, specs))
            buffered_bytes += sum(array.nbytes for array in records[-1].values())
            if buffered_bytes >= SHUFFLE_BUFFER_BYTES or read_count == len(record_names):
                chunk = {}
                for name in list(records[0]):
                    # Popping frees each array once it is copied, which lowers peak memory.
                    chunk[name] = np.concatenate([record.pop(name) for record in records])
                records, buffered_bytes = [], 0
                yield chunk

    def _read_codes(self, record_name: str, specs: Sequence[FeatureSpec]) -> Arrays:
        array_names = [*WindowTargets._fields, *(spec.key for spec in specs)]
        record = read_record(self._get_record_path(record_name), array_names)
        for spec in specs:
            codes = np.frombuffer(blosc2.decompress2(record[spec.key], nthreads=1), np.uint8)
            record[spec.key] = codes.reshape(-1, len(spec.cells_xyxy) * self._quantizers[spec].code_length)
        return record

    def _decode_block(self, spec: FeatureSpec, codes: np.ndarray) -> np.ndarray:
        quantizer = self._quantizers[spec]
        return quantizer.decode_vectors(codes.reshape(-1, quantizer.code_length)).reshape(len(codes), -1)

    def _get_record_path(self, record_name: str) -> Path:
        return self._directory / f"{record_name}{RECORD_SUFFIX}"
