import pytest

from uda.images import MAX_CLASSES, InputError, class_names, match_classes


def test_classes_sort_naturally():
    assert class_names(["10", "2", "b", "1", "A10", "a9", "2", "01"]) == ["01", "1", "2", "10", "a9", "A10", "b"]
    assert class_names(str(n) for n in reversed(range(1000))) == [str(n) for n in range(1000)]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["images", "images"], "only one, 'images'"),
        (["Cat", "cat"], "'Cat' and 'cat' differ only"),
        (["caf\xe9", "cafe\u0301"], "differ only by case or Unicode form"),
        (map(str, range(10**12)), f"more than {MAX_CLASSES:,} classes"),
    ],
)
def test_unusable_classes_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        class_names(labels)


def test_labels_match_by_name_not_position():
    assert match_classes(["10", "1", "10"], ["1", "2", "10"]) == {"1": 0, "10": 2}
    assert match_classes(["DOG", "cafe\u0301"], ["caf\xe9", "dog"]) == {"DOG": 1, "cafe\u0301": 0}
    assert match_classes(["a", "A"], ["A", "a"]) == {"A": 0, "a": 1}


def test_an_unknown_label_is_named_with_the_classes():
    with pytest.raises(InputError, match=r"no class named 'bird'.*'cat', 'dog'"):
        match_classes(["cat", "bird"], ["cat", "dog"])


def test_a_number_that_a_spreadsheet_rewrote_still_matches_if_only_one_class_can_be_meant():
    assert match_classes(["7", "12.0", "01"], ["007", "12", "1", "01"]) == {"01": 3, "7": 0, "12.0": 1}
    with pytest.raises(InputError, match="no class named '001'"):
        match_classes(["001"], ["1", "01"])
