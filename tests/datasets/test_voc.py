import pytest

from movseg.datasets.voc import list_class_names, load_voc_split
from movseg.errors import InputError
from tests.shapes import format_annotation, write_shapes_dataset


@pytest.fixture
def root(tmp_path):
    return write_shapes_dataset(tmp_path / "VOC2007", trainval_count=3, test_count=1)


def test_load_voc_split_returns_zero_based_boxes_and_skips_body_parts(root):
    head = "<part><name>head</name><bndbox><xmin>7</xmin></bndbox></part>"
    xml = format_annotation(("person", (0, 1, 10, 20), False), ("cat", (5, 5, 9, 9), True))
    (root / "Annotations/000000.xml").write_text(xml.replace("<object>", f"<object>{head}"))
    (sample,) = load_voc_split(root, "trainval", 1)
    assert sample.ground_truth.boxes_xyxy.tolist() == [[0, 1, 10, 20], [5, 5, 9, 9]]
    assert sample.ground_truth.class_names.tolist() == ["person", "cat"]
    assert list_class_names([sample]) == ("person",)


def test_load_voc_split_accepts_bom_crlf_other_suffixes_and_parent_directory(root):
    (root / "ImageSets/Main/trainval.txt").write_bytes(b"\xef\xbb\xbf000001\r\n\r\n000002 \r\n")
    (root / "JPEGImages/000001.jpg").rename(root / "JPEGImages/000001.JPEG")
    samples = load_voc_split(root.parent, "trainval")
    assert [sample.image_path.name for sample in samples] == ["000001.JPEG", "000002.jpg"]


@pytest.mark.parametrize(
    ("file_name", "text", "expected_message"),
    [
        ("Annotations/000001.xml", "<annotation>", "000001.xml: not a valid VOC annotation"),
        (
            "Annotations/000001.xml",
            format_annotation(("cat", (5, 5, 5, 9), False)),
            "000001.xml: object 1 has an empty",
        ),
        (
            "Annotations/000001.xml",
            format_annotation(("cat", (0, 0, 5, 5), False), ("", (0, 0, 5, 5), False)),
            "000001.xml: object 2 has no <name>",
        ),
        ("ImageSets/Main/trainval.txt", "absent", "image absent of trainval.txt not found"),
        ("ImageSets/Main/trainval.txt", "", "lists no images"),
    ],
)
def test_load_voc_split_names_the_malformed_file(root, file_name, text, expected_message):
    (root / file_name).write_text(text)
    with pytest.raises(InputError, match=expected_message):
        load_voc_split(root, "trainval")


def test_load_voc_split_names_a_missing_split(root):
    with pytest.raises(InputError, match=r"ImageSets/Main/val\.txt not found"):
        load_voc_split(root, "val")


def test_load_voc_split_rejects_a_root_with_several_datasets(root):
    write_shapes_dataset(root.with_name("VOC2012"), trainval_count=1, test_count=0)
    with pytest.raises(InputError, match="contains 2 datasets"):
        load_voc_split(root.parent, "trainval")
