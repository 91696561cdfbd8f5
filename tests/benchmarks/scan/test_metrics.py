from movseg.benchmarks.scan.metrics import EventAgreement, compare_events


def test_compare_events_counts_overlap_and_alignment_separately():
    reference = [(0, 2), (5, 8), (10, 11), (20, 20.2)]
    predicted = [(0.5, 1.5), (5, 8.6), (11, 12), (20, 21)]
    expected = EventAgreement(reference_count=3, matched_count=2, aligned_count=1, extra_count=1)
    assert compare_events(predicted, reference) == expected


def test_compare_events_does_not_align_a_split_event():
    assert compare_events([(0, 2), (4, 6)], [(0, 6)]) == EventAgreement(1, 1, 0, 0)
