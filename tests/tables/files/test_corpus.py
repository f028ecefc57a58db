import pytest

from knn_dask.common.errors import InputError
from knn_dask.storage.locations import Location
from knn_dask.tables.files.corpus import CorpusEntry, list_corpus


def test_a_folder_lists_namesakes_and_skips_what_is_not_a_table(root):
    tables = ["a/iris.csv", "b/iris.csv", "wine.ARFF", "z.csv.gz"]
    others = ["README.md", ".hidden.csv", "store/_knn-dask.json", "store/versions/1/x.parquet"]
    parts = ["hive/y=1/0.parquet", "hive/y=2/0.parquet", "dask/part.0.parquet", "x.parquet/a.pq"]
    for name in [*tables, *others, *parts]:
        Location.from_path(f"{root}/{name}").write(b"x,y\n")
    assert [entry.name for entry in list_corpus(root)] == sorted(
        [*tables, "dask", "hive", "x.parquet"]
    )
    assert list_corpus(f"{root}/hive") == [CorpusEntry("hive", f"{root}/hive")]
    assert [entry.path for entry in list_corpus(f"{root}/*/iris.csv")] == [
        f"{root}/{name}" for name in tables[:2]
    ]
    assert list_corpus(f"{root}/a/iris.csv") == [CorpusEntry("iris.csv", f"{root}/a/iris.csv")]


@pytest.mark.parametrize(
    "text",
    [
        "file,family,target,drop\nuci/a.csv,007,NA,id;row\nb.csv,,,\n",
        '\ufeffFile; Family ;Target;Drop\r\nuci\\a.csv;007;NA;"id; row"\r\n;;;\r\nb.csv\r\n',
        "drop\tfile\ttarget\tfamily\tnote\nid;row\tuci/a.csv\tNA\t007\tmine\n\tb.csv\n\n",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "manifest.csv").write_bytes(text.encode())
    assert list_corpus(tmp_path / "manifest.csv") == list_corpus(tmp_path)
    assert list_corpus(tmp_path) == [
        CorpusEntry("uci/a.csv", f"{tmp_path}/uci/a.csv", "007", "NA", ("id", "row")),
        CorpusEntry("b.csv", f"{tmp_path}/b.csv"),
    ]


def test_one_file_may_be_listed_for_two_targets(tmp_path):
    (tmp_path / "sets.csv").write_text("file,target\na.csv,x\na.csv,y\n")
    assert [entry.name for entry in list_corpus(tmp_path / "sets.csv")] == ["a.csv", "a.csv:y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column 'file'"),
        ("file\n", "lists no tables"),
        ("file,family\n,iris\n", "row 2, column 'file'"),
        ("file\na.csv\na.csv\n", "row 3 lists a.csv again"),
        ("file,drop\na.csv,id,row\n", "row 2 has more cells"),
    ],
)
def test_a_faulty_manifest_is_refused_with_the_row(tmp_path, text, message):
    (tmp_path / "manifest.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        list_corpus(tmp_path)
