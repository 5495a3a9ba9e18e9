"""Label files in each form that datasets and frameworks write."""

import pytest

import edgert
from edgert_compiler.tasks.labels import parse_labels

BIRDS, GAPS = ["wren", "no", "7 up"], ["0", "wren", "2", "no"]


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("a.txt", "wren\nno\n7 up", BIRDS),
        ("a.txt", "0 wren\n1 no\n2 7 up\n", BIRDS),
        ("a.txt", "2:7 up\n\n 0 : wren\n1:\t'no',", BIRDS),
        ("a.csv", '0,wren\n1,no,\n"2","7 up"', BIRDS),
        ("a.txt", "1  wren\n3  no", GAPS),
        ("a.json", '[\n\t"wren", "no", "7 up"]', BIRDS),
        ("a.txt", "['wren', 'no', '7 up']", BIRDS),
        ("a.txt", "{0: 'wren',\n 1: 'no',\n 2: '7 up'}", BIRDS),
        ("a.json", '{"3": "no", "1": "wren"}', GAPS),
        ("a.json", '{"no": 3, "wren": 1}', GAPS),
        ("a.json", '{"1": 0, "10": 1, "2": 2}', ["1", "10", "2"]),
        ("a.json", '{"1": ["n01", "wren"], "3": ["n02", "no"]}', GAPS),
        ("config.json", '{"size": 224, "id2label": {"1": "wren", "3": "no"}}', GAPS),
        ("coco.json", '{"images": [], "categories": [{"id": 3, "name": "no"}, {"id": 1, "name": "wren"}]}', GAPS),
        ("data.yaml", "path: ../birds\nnc: 3\nnames: [wren, no, 7 up]", BIRDS),
        ("data.txt", "train: a\nnames:\n  1: wren  # small\n  3: no", GAPS),
        ("data.yml", "names:\n- 007\n- 1.50", ["007", "1.50"]),
        *[
            ("a.txt", "\n".join(labels), labels)
            for labels in (["1 cent", "2 cents", "5 cents"], ["0 mph", "1 mph"], ["3", "1"], ["[none]", "a, b"])
        ],
    ],
)
def test_labels_are_read_by_their_indices(name, text, labels):
    assert parse_labels(text, name, sizes={len(labels)}) == labels


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 wren\n0 robin", "index 0 to both 'wren' and 'robin'"),
        ("a.csv", "index,name\n0,wren\n1,robin", "Line 1 .* has no index"),
        ("a.txt", "0 wren\n999999999 robin", "too high"),
        ("a.json", '{"0": "wren", "0": "robin"}', "'0' twice"),
        ("a.yaml", "names:\n 0: wren\n 0: robin", "'0' twice"),
        ("a.json", '["wren", "robin"', "neither valid JSON nor YAML"),
        ("a.json", '["wren", null]', "Class 1 .* no text"),
        ("a.yaml", "path: birds\nnc: 2", "no list of labels"),
    ],
)
def test_faulty_labels_are_explained(name, text, message):
    with pytest.raises(edgert.Error, match=message):
        parse_labels(text, name)
