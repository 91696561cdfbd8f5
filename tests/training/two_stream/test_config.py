import tomllib

import pytest

from movseg.errors import InputError
from movseg.training.two_stream.config import BUILTIN_RECIPES, read_recipe
from tests.backbones import TINY_RECIPE


def make_schedule(**overrides):
    return TINY_RECIPE.apply_overrides({"motion": {"training": overrides}}).motion.training


@pytest.mark.parametrize(
    ("scales_weight_decay", "expected_decays"), [(False, [4] * 6), (True, [4, 4, 2, 2, 1, 1])]
)
def test_schedule_decays_after_each_equal_phase(scales_weight_decay, expected_decays):
    schedule = make_schedule(
        optimiser="sgd",
        learning_rate=8,
        weight_decay=4,
        phases=3,
        factor=0.5,
        weight_decay_falls=scales_weight_decay,
    )
    values = [schedule.compute_hyperparameters(step_index, 6) for step_index in range(6)]
    assert [value["lr"] for value in values] == [8, 8, 4, 4, 2, 2]
    assert [value["weight_decay"] for value in values] == expected_decays


def test_step_count_rounds_partial_batches_up():
    schedule = make_schedule(batch=10, epochs=3)
    assert [schedule.compute_step_count(sample_count) for sample_count in (1, 20, 21)] == [3, 6, 9]


@pytest.mark.parametrize("name", BUILTIN_RECIPES)
def test_override_step_count_applies_to_every_schedule(name):
    recipe = read_recipe(name).override_step_count(7)
    motion = recipe.motion
    schedules = recipe.appearance.training, motion.training, motion.fine_tuning, recipe.memory.training
    assert [schedule.compute_step_count(1000) for schedule in schedules] == [7] * 4


def test_serialized_recipe_has_keys_of_toml_file():
    expected = tomllib.loads(BUILTIN_RECIPES["paper"].read_text("utf-8"))
    assert read_recipe("paper").model_dump(mode="json", exclude_unset=True) == expected


def test_file_with_bom_and_crlf_overrides_its_base(tmp_path):
    text = '\ufeffbased_on = "paper"\r\nmotion.network.inputs = ["pair"]\r\nmemory.training.epochs = 2\r\n'
    (tmp_path / "custom.toml").write_bytes(text.encode())
    custom, base = read_recipe(str(tmp_path / "custom.toml")), read_recipe("paper")
    assert custom.motion.network.inputs == ("pair",)
    assert custom.memory.training.compute_step_count(28) == 4
    assert (custom.appearance, custom.motion.network.mpnet) == (base.appearance, base.motion.network.mpnet)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("memory.network.kernal = 3", "memory.network.kernal"),
        ("memory.network.kernel = 4", "memory.network.kernel: .*must be odd, got 4"),
        ("motion.network.inputs = []", "motion.network.inputs"),
        ("motion.network.layout.decoder = []", "motion.network.layout: .*decoder"),
        ("motion.network.layout.decoder = [{ kernels = [3] }]", "motion.network.layout.decoder.0.width"),
        ("motion.training.learning_rate = nan", "learning_rate"),
        ("memory = 3", "memory"),
        ("= 3", "not a TOML file"),
    ],
)
def test_invalid_recipe_is_reported_in_one_line(tmp_path, line, message):
    (tmp_path / "invalid.toml").write_text(f'based_on = "paper"\n{line}')
    with pytest.raises(InputError, match=rf"\A.*invalid.toml: .*{message}.*\Z"):
        read_recipe(str(tmp_path / "invalid.toml"))


def test_unknown_recipe_name_lists_builtin_recipes():
    with pytest.raises(InputError, match=r"built-in recipes are .*paper"):
        read_recipe("papers")
