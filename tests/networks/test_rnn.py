from movseg.networks.rnn import unroll_bidirectional_rnn


def test_unroll_bidirectional_rnn_uses_separate_grids_per_direction():
    states = unroll_bidirectional_rnn(lambda x, state, grid: state + grid + x, ["a", "b", "c"], "123", "456")
    assert states == (["1a", "1a2b", "1a2b3c"], ["6c5b4a", "6c5b", "6c"])
