import contextlib
import gzip

import numpy as np
import pytest
import torch
from evaluation_cases import QUICK, brightness_classifier, untimed
from pandas.testing import assert_frame_equal
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Subset

from art_ext import Evaluation, SanityWarning, evaluate
from art_ext.data import image_folder
from art_ext.image_format import ImageFormat
from art_ext.saving import save_images

GREY = np.random.default_rng(0).integers(0, 256, (6, 8), dtype=np.uint8)


def folder_of(path, levels):
    """Flat images, by file name."""
    for name, level in (levels if isinstance(levels, dict) else dict.fromkeys(levels, 0)).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (12, 12), level).save(path / name, "PNG")
    return path


def test_every_mode_depth_and_orientation_gives_the_same_image(tmp_path):
    image, turned, folder = Image.fromarray(GREY), Image.Exif(), tmp_path / "a"
    turned[0x0112] = 6
    folder.mkdir()
    for mode in ("L", "LA", "P", "RGB", "RGBA"):
        image.convert(mode).save(folder / f"{mode}.PNG")
    image.convert("P").save(folder / "clear.png", transparency=bytes(range(256)))
    for extension in ("png", "tiff", "pgm"):
        Image.fromarray(GREY.astype(np.uint16) * 257).save(folder / f"deep.{extension}")
    image.rotate(90, expand=True).save(folder / "turned.png", exif=turned)
    for stray in ("a/Thumbs.db", "a/._L.png", "notes.txt", ".cache/x.png", "__MACOSX/a/x.png", "README/notes.txt"):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("stray")
    photos = image_folder(tmp_path)
    assert (len(photos), photos.classes) == (10, ["a"])
    for pixels, _ in photos:
        assert torch.equal(pixels, torch.from_numpy(GREY / np.float32(255)).expand(3, 6, 8))


def test_the_centre_is_cropped_and_resized(tmp_path):
    (tmp_path / "a").mkdir()
    Image.fromarray(np.repeat(np.uint8([[0, 200, 200, 0]] * 10), 30, 1)).save(tmp_path / "a" / "wide.png")
    pixels, _ = image_folder(tmp_path, (4, 6), grey=True)[0]
    assert torch.equal(pixels, torch.full((1, 4, 6), 200) / 255)


@pytest.mark.parametrize(
    ("names", "classes", "labels"),
    [
        (["cat", "dog"], None, [0, 1]),
        (["cat", "dog"], ["bird", "Dog", "cat"], [2, 1]),
        (["10", "2"], None, [10, 2]),
        (["n01443537", "n02129604_tiger"], None, [1, 292]),
        (["243", "Golden_Retriever", "cardigan", "tinca tinca"], None, [243, 207, 474, 0]),
        (["Cat", "a-b", "a_b", "cat"], None, [0, 1, 2, 3]),
        (["10", "2"], ["2", "5", "10"], [2, 0]),
        (["-1", "1"], [1, -1], [1, 0]),
    ],
)
def test_classes_by_index_name_or_wordnet_id(tmp_path, names, classes, labels):
    photos = image_folder(folder_of(tmp_path, [f"{name}/x.png" for name in names]), classes=classes)
    assert [label for _, label in photos] == labels


@pytest.mark.parametrize(
    ("names", "classes", "message"),
    [
        (["tench", "goldfish", "tigre"], None, "'tigre' is not a class"),
        (["crane", "tench"], None, r"'crane' fits .*134, 517"),
        (["n01440764", "tench"], None, "'n01440764' and 'tench' both mean class 0"),
        (["01", "1"], None, "'01' and '1' both"),
        (["Cat", "cat"], ["cat", "dog"], "'Cat' and 'cat' both"),
        (["0", "5"], ["2", "5", "10"], "'0' is not a class"),
        (["0", "1", "other"], None, "'other' is none"),
    ],
)
def test_a_doubtful_name_is_refused(tmp_path, names, classes, message):
    with pytest.raises(ValueError, match=message):
        image_folder(folder_of(tmp_path, [f"{name}/x.png" for name in names]), classes=classes)


def test_an_empty_folder_that_would_move_the_labels_is_refused(tmp_path):
    (folder_of(tmp_path, ["cat/x.png", "dog/x.png"]) / "deer").mkdir()
    with pytest.raises(ValueError, match="deer is empty"):
        image_folder(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nb.png,7\nsub/a.png,2\n",
        "\ufeffMy labels;;\r\n;;\r\n Label ; File Name ;note\r\n7,0; B.PNG ;x\r\n;;\r\n2;sub\\a.png;\r\n",
        "image_id\tclass\nb\t7\n\na\t2\nb\t7\n",
        "file,class,class_id\nb.png,cat,7\nsub/a.png,dog,2\n",
        "b.png 7\nsub/a.png   2\n",
        "Labels\nb.png 7 0 3 20 30\n\nsub/a.png 2 1 1 9 9\n",
        "b.png\tcock\t0\t3\t20\t30\na.png\tn01484850\t1\t1\t9\t9\n",
        "b.png,7.0E+00\n./sub/a.png,2",
    ],
)
def test_a_table_of_labels_as_people_save_it(tmp_path, text):
    (folder_of(tmp_path, ["sub/a.png", "b.png", "c.png"]) / "labels.csv").write_bytes(text.encode())
    photos = image_folder(tmp_path)
    assert (photos.files, photos.labels) == (["b.png", "sub/a.png"], [7, 2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,TrueLabel\na.png,1\n", "one named `label`"),
        (b"file,label\na.png,1\na.png,2\n", "both '1' and '2'"),
        (b"file,label\na.png,\n", "Row 2"),
        (b"file,label\na.png,1.5\n", "'1.5' is not the index"),
        (b"file,label\na.png,1\na.jpg,-1\n", "'-1'"),
        (b"file,label\na.png,1,2\n", "damaged"),
        (b"file,label\na,1\n", "may be a.jpg or a.png"),
        (b"a.png 1\na.jpg\n", "Row 2"),
        (b"a.png,1,0\n", "one named `label`"),
        (b"file,class,class_id\na.png,dog,0\na.jpg,dog,1\n", "Row 3 .*`class` and `class_id`"),
        (b"file,label,class_idx\na.png,dog,0\na.jpg,cat,1\n", "`class_idx` numbers the classes in another way"),
        (b"file,label\nz.png,1\n", "none of the images"),
        ("file,label\na.png,1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_table_names_the_file_and_the_cause(tmp_path, content, message):
    (folder_of(tmp_path, ["a.png", "a.jpg"]) / "mine.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message) as error:
        image_folder(tmp_path, labels=tmp_path / "mine.csv")
    assert "mine.csv" in str(error.value)


def study(photos, attacked=None, **options):
    def attack(x, y):
        (attacked if attacked is not None else []).extend(np.rint(255 * x[:, 0, 0, 0]))
        return x + 0.05 * np.sign(0.5 - x)

    return evaluate(brightness_classifier, photos, None, {"a": attack}, shard_size=2, **QUICK | options)


def test_an_unreadable_image_is_named_and_loses_nothing_else(tmp_path):
    folder = folder_of(tmp_path / "photos", {"0/a.png": 120, "0/b.png": 0, "0/c.png": 20, "1/d.png": 130})
    (folder / "0/b.png").write_bytes((folder / "0/b.png").read_bytes()[:45])
    photos = image_folder(folder, grey=True)
    for source in (photos, DataLoader(Subset(photos, range(4)), batch_size=4)):
        with pytest.warns(SanityWarning, match=r"Left out .*b\.png"):
            records = study(source, folder=tmp_path / "study").records
        assert records[["file", "success"]].to_numpy().tolist() == [["0/a.png", 1], ["0/c.png", 0], ["1/d.png", 1]]
    with pytest.warns(SanityWarning, match=r"b\.png"):
        Evaluation.load(tmp_path / "study")
    study(image_folder(folder_of(folder, {"0/b.png": 5}), grey=True), folder=tmp_path / "study")
    assert Evaluation.load(tmp_path / "study").warnings == ()


def test_files_added_between_others_are_all_that_is_computed(tmp_path):
    attacked, folder, options = [], tmp_path / "photos", {"folder": tmp_path / "study"}
    study(image_folder(folder_of(folder, {"0/b.png": 120, "1/d.png": 200}), grey=True), attacked, **options)
    photos = image_folder(folder_of(folder, {"0/a.png": 10, "1/c.png": 130}), grey=True)
    grown = study(photos, attacked, **options)
    assert attacked == [120, 200, 10, 130]
    assert_frame_equal(Evaluation.load(tmp_path / "study").records, grown.records)
    assert_frame_equal(*(untimed(each).drop(columns="noise_success") for each in (grown, study(photos))))
    assert np.rint(255 * grown.examples.x[:, 0, 0, 0]).tolist() == [10, 120, 130, 200]
    with pytest.raises(ValueError, match=r"0/b\.png had other pixels"):
        study(image_folder(folder_of(folder, {"0/b.png": 121}), grey=True), attacked, **options)


def test_a_folder_that_does_not_suit_the_model_is_questioned(tmp_path):
    photos = image_folder(folder_of(tmp_path / "a", ["tench/a.png", "tiger/a.png"]), grey=True)
    with pytest.raises(ValueError, match=r"ImageNet's 1000, and the model has 2.*`classes`"):
        study(photos)
    with pytest.raises(ValueError, match=r"7/a\.png has the label 7"):
        study(image_folder(folder_of(tmp_path / "c", ["7/a.png"]), grey=True))
    photos = image_folder(folder_of(tmp_path / "b", {"dog/a.png": 120}), grey=True)
    with pytest.raises(ValueError, match=r"gives images in \[0, 1\]"):
        study(photos, clip_values=(0, 255))


@pytest.mark.parametrize(
    ("shape", "channels_first", "top"), [((3, 4, 5), True, 1), ((4, 5, 3), False, 255), ((4, 5), True, [2])]
)
def test_saved_images_read_back_exactly_and_overwrite_nothing(tmp_path, shape, channels_first, top):
    levels = np.random.default_rng(0).integers(0, 256, (3, *shape))
    x, image_format = np.float32(levels * top / 255), ImageFormat.of(shape, channels_first, (0, top))
    paths = save_images(x[:2], image_format, tmp_path / "new") + save_images(x[2:], image_format, tmp_path / "new")
    assert paths == sorted((tmp_path / "new").iterdir())
    read = np.stack([np.asarray(Image.open(path)) for path in paths])
    assert np.array_equal(np.moveaxis(read, 3, 1) if shape[0] == 3 else read, levels)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["Cat", "Dog", "cat", "Cat"], [0, 1, 0, 0]),
        (["cat", "Dog", "dog", "dog"], [0, 1, 1, 1]),
        (["aphid", "Zorilla"], [1, 0]),
        (["cat", "cat", "Cat", "Dog"], "'Cat' and 'cat' are one class"),
    ],
)
def test_a_tables_spellings_never_change_the_order(tmp_path, names, labels):
    table = {f"{number}.png": name for number, name in enumerate(names)}
    with pytest.raises(ValueError, match=labels) if isinstance(labels, str) else contextlib.nullcontext():
        assert image_folder(folder_of(tmp_path, list(table)), labels=table).labels == labels


def test_a_packed_list_in_the_home_folder_may_have_spaces_in_its_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(folder_of(tmp_path, ["photos/my dog 1.png"])))
    (tmp_path / "val.txt.gz").write_bytes(gzip.compress(b"my dog 1.png golden retriever\n"))
    assert image_folder("~/photos", labels="~/val.txt.gz").labels == [207]


@pytest.mark.parametrize("orientation", range(1, 10))
@pytest.mark.parametrize("extension", ["png", "tiff", "heic"])
def test_each_orientation_is_undone_once(tmp_path, orientation, extension):
    image, exif = Image.fromarray(GREY).convert("RGB"), Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "0").mkdir()
    image.save(tmp_path / "0" / f"a.{extension}", exif=exif.tobytes(), **{"quality": -1} if extension == "heic" else {})
    (turned := Image.fromarray(GREY)).info["exif"] = exif.tobytes()
    upright = np.asarray(ImageOps.exif_transpose(turned))
    np.testing.assert_allclose(255 * image_folder(tmp_path)[0][0][0], upright, atol=2)


def test_faulty_exif_data_costs_nothing(tmp_path):
    (tmp_path / "0").mkdir()
    Image.fromarray(GREY).save(tmp_path / "0" / "a.png", exif=b"Exif\0\0no table here")
    np.testing.assert_allclose(255 * image_folder(tmp_path)[0][0][0], GREY, atol=1e-4)


def test_twelve_bits_in_sixteen_are_asked_about(tmp_path):
    (tmp_path / "0").mkdir()
    Image.fromarray(np.rint(GREY / 255 * 4095).astype(np.uint16)).save(tmp_path / "0" / "scan.png")
    with pytest.raises(OSError, match=r"scan\.png.*bits=12"):
        image_folder(tmp_path)[0]
    np.testing.assert_allclose(255 * image_folder(tmp_path, bits=12)[0][0][0], GREY, atol=1e-4)
    assert image_folder(tmp_path, bits=16)[0][0].max() < 0.07


def test_a_huge_image_needs_a_size(tmp_path):
    (tmp_path / "0").mkdir()
    Image.new("L", (2000, 1500)).save(tmp_path / "0" / "a.png")
    for call in (lambda: study(image_folder(tmp_path)), lambda: image_folder(tmp_path, 2000)):
        with pytest.raises(ValueError, match=r"limit is 2,097,152.*`size`"):
            call()
    assert len(study(image_folder(tmp_path, 12, grey=True)).records) == 1


@pytest.mark.parametrize("moved", ["0/z.png", "1/a.png"])
def test_a_moved_photograph_is_refused_and_a_copy_is_named(tmp_path, moved):
    folder, options = folder_of(tmp_path / "photos", {"0/a.png": 120, "1/b.png": 200}), {"folder": tmp_path / "study"}
    study(image_folder(folder, grey=True), **options)
    (folder / "0/a.png").rename(folder / moved)
    with pytest.raises(ValueError, match=rf"{moved} under its earlier name, 0/a\.png"):
        study(image_folder(folder, grey=True), **options)
    assert len(Evaluation.load(tmp_path / "study").records) == 2
    study(image_folder(folder_of(folder, {"0/a.png": 120}), grey=True), **options)
    with pytest.warns(SanityWarning, match=rf"0/a\.png and {moved} have the same pixels"):
        Evaluation.load(tmp_path / "study")
