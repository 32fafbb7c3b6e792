import numpy as np

from transformer import masks


def test_masks_allow_exactly_the_pairs_that_they_should():
    target, source = np.array([[1, 1, 2, 2, 2, 0]]), np.array([[1, 2, 2, 0]])
    cross, own = masks.segment_mask(target, source), masks.decoder_mask(target)
    for i, segment in enumerate(target[0]):
        assert cross[0, i].tolist() == [s == segment != 0 for s in source[0]]
        assert own[0, i].tolist() == [s == segment != 0 and j <= i for j, s in enumerate(target[0])]
    assert masks.padding_mask(source).tolist() == [[[True, True, True, False]]]
    np.testing.assert_array_equal(masks.look_ahead_mask(4)[0], np.tri(4, dtype=bool))
