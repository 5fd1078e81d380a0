import keras
import numpy as np
import pytest

from fixtures import models
from latentlink import LatentlinkError, SplitModel

PINS = {"left": ["mid_left"], "right": ["mid_right"]}
AUDIO = np.random.default_rng(0).normal(0, 0.3, (2, 2, 1610)).astype(np.float32)
BOTH = {"enc_left": ("left", 1, (12,), 1000), "enc_right": ("right", 1, (12,), 1000)}
CASES = {
    "fused": (
        PINS,
        BOTH | {"mid_left": ("left", 2, (6,), 1000), "mid_right": ("right", 2, (6,), 1000)},
    ),
    "crossed": ({}, BOTH),
    "recurrent": ({}, BOTH),
    "nested": ({}, BOTH),
    "with_autoencoders": ({}, BOTH),
    "one_way": ({}, {"enc_left": BOTH["enc_left"]}),
    "spectral": ({}, {f"map_{side}": (side, 1, (33, 3), 500) for side in models.SIDES}),
}


def described(split):
    return {at.name: (at.sender, at.exchange, at.frame_shape, at.frame_rate) for at in split.links}


@pytest.mark.parametrize("name", [*CASES, "stereo"])
def test_finds_the_links_and_equals_the_original(name):
    model, (pins, links) = getattr(models, name)(), CASES.get(name, ({}, None))
    split = SplitModel(model, **pins)
    if links:
        assert described(split) == links
    else:
        assert sorted(value[0] for value in described(split).values()) == ["left", "right"]
    expected = models.as_ears(model.predict(models.as_model_inputs(model, AUDIO), verbose=0))
    np.testing.assert_allclose(split(AUDIO), expected, atol=1e-5)
    np.testing.assert_allclose(split.run_compiled(AUDIO), expected, atol=1e-5)


def test_only_the_transmitted_copy_changes():
    model = models.fused()
    split = SplitModel(model, **PINS)
    got = split(AUDIO, lambda link, latent, own: latent * (link.name != "enc_left")).numpy()

    layer = model.get_layer
    left, right = (
        layer(f"enc_{side}")(AUDIO[:, ear, :, None]) for ear, side in enumerate(models.SIDES)
    )
    fronts = left + right, right
    back = layer("mid_left")(fronts[0]) + layer("mid_right")(fronts[1])
    for ear, side in enumerate(models.SIDES):
        expected = layer(f"dec_{side}")(layer(f"mask_{side}")(back) * fronts[ear])
        np.testing.assert_allclose(got[:, ear], expected[..., 0], atol=1e-5)


def test_undecided_layers_are_named_with_their_pins():
    with pytest.raises(LatentlinkError, match=r'left = \["mid_left"\]\s+right = \["mid_right"\]'):
        SplitModel(models.fused())
    with pytest.raises(LatentlinkError, match="Did you mean 'mid_left'"):
        SplitModel(models.fused(), left=["mid_lft"])


def test_a_fixed_length_gives_the_same_links():
    split = SplitModel(models.fused(length=4000), **PINS)
    assert (split.fixed_length, split.samples) == (True, 4000)
    assert described(split) == CASES["fused"][1]


def test_what_cannot_be_split_says_why():
    with pytest.raises(LatentlinkError, match="both_ears works on both ears"):
        SplitModel(models.entangled())
    with pytest.raises(LatentlinkError, match="subclassed"):
        SplitModel(models.Bypassable(3))
    ears = [keras.Input((None, 1)) for _ in range(2)]
    with pytest.raises(LatentlinkError, match="nothing to send"):
        SplitModel(keras.Model(ears, [keras.layers.Dense(1)(ear) for ear in ears]))


def test_costs_count_each_half():
    parameters, multiply_adds = SplitModel(models.crossed()).costs
    weights = 32 * 12 + 32 * 24
    assert parameters == {"left": weights, "right": weights}
    assert multiply_adds["left"] == weights * 999


def test_the_fingerprint_follows_weights_and_graph_alone():
    model = models.crossed()
    first = SplitModel(model).fingerprint
    assert SplitModel(models.crossed()).fingerprint == first
    assert SplitModel(models.crossed(keras.layers.ReLU)).fingerprint != first
    kernel = model.get_layer("enc_left").kernel
    kernel.assign(kernel * 1.0001)
    assert SplitModel(model).fingerprint != first
