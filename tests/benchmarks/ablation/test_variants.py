from itertools import chain

from movseg.benchmarks.ablation.variants import SPECS_BY_GROUP, VARIANTS
from movseg.training.two_stream.config import read_recipe


def test_every_variant_has_table_row():
    assert {spec.variant_name for spec in chain(*SPECS_BY_GROUP.values())} == set(VARIANTS)


def test_variants_are_distinct():
    recipe = read_recipe("small")
    identities = {
        (variant.stage, recipe.apply_overrides(variant.overrides), variant.dependencies)
        for variant in VARIANTS.values()
    }
    assert len(identities) == len(VARIANTS)
