import itertools

import pytest

from transformer.data import language_codes

# The codes of a row match each other, and none of another row.
GROUPS = [
    "en EN eng en-US en_GB en_US.UTF-8 en@quot eng_Latn",
    "pt pt_BR pt-br pt-PT por_Latn pb",
    "zh zh-Hans zh_Hans zh_CN zh-SG zho_Hans cmn zh_Hans_SG",
    "zh-Hant zh_TW zh-HK zho_Hant zt zh_Hant_HK",
    "sr sr_RS sr-Cyrl srp_Cyrl sr@ijekavian",
    "sr-Latn sr@latin sr_RS@latin sr_Latn sr@ijekavianlatin",
    "no nb nb_NO nob_Latn",
    "nn nn_NO",
    "ko ko_KR kor_Hang",
    "ja jpn_Jpan ja_JP",
    "sw swa swh_Latn sw_KE",
    "he iw",
    "ar arb_Arab ar_EG",
    "es es_419 es-MX",
    "hsb hsb_DE",
    "dsb",
    "yue_Hant",
    "chr",
    "elvish Elvish",
    "templates",
]


def test_codes_match_across_spellings_and_regions_but_not_scripts():
    codes = [(code, row) for row, group in enumerate(GROUPS) for code in group.split()]
    for (first, first_row), (second, second_row) in itertools.product(codes, repeat=2):
        assert language_codes.matches(first, second) == (first_row == second_row), (first, second)


@pytest.mark.parametrize("name", ["", "und", "x-mine", "German", "de--", "ü", "en-" * 9999, "auto"])
def test_what_is_no_code_has_no_standard_form(name):
    assert language_codes.standard(name) is None


@pytest.mark.parametrize(
    ("wanted", "available", "expected"),
    [
        ("pt-br", "pt pt_BR pt_PT", "pt_BR"),
        ("pb", "pt pt_BR pt_PT", "pt_BR"),
        ("pt_AO", "pt pt_BR pt_PT", "pt"),
        ("pt", "pt_BR pt_PT es", "pt_BR pt_PT"),
        ("zh", "zh_TW zh_CN", "zh_CN"),
        ("zh-Hant", "zh zh_CN", ""),
        ("cat", "ca@valencia ca", "ca"),
        ("ca@valencia", "ca@valencia ca", "ca@valencia"),
    ],
)
def test_the_closest_code_wins(wanted, available, expected):
    assert language_codes.closest(wanted, available.split()) == expected.split()
