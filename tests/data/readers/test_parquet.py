import json

import numpy as np
import pyarrow as pa
from pyarrow import parquet


def test_parquet_reads_hugging_face_images(tmp_path, load_dataset, encode_png, rgb_images):
    metadata = {"info": {"features": {"label": {"names": ["cat", "dog"]}}}}
    column = [{"bytes": encode_png(pixels), "path": None} for pixels in rgb_images]
    table = pa.table({"img": column, "label": [1, 0, 1], "writer_id": ["a", "a", "b"]})
    table = table.replace_schema_metadata({"huggingface": json.dumps(metadata)})
    parquet.write_table(table, tmp_path / "pets.parquet")
    dataset = load_dataset(tmp_path / "pets.parquet")
    np.testing.assert_array_equal(dataset.x, rgb_images)
    assert (dataset.y.tolist(), dataset.class_names) == ([1, 0, 1], ["cat", "dog"])
    assert dataset.writers.tolist() == ["a", "a", "b"]


def test_parquet_reads_numeric_table(tmp_path, load_dataset, get_load_error):
    path = tmp_path / "pets.parquet"
    parquet.write_table(pa.table({"A": [1.5, 2], "b": [True, False], "Label": [3, 4]}), path)
    assert load_dataset(path).x.tolist() == [[1.5, 1], [2, 0]]
    parquet.write_table(pa.table({"a": [1.5, None], "label": [3, 4]}), path)
    assert np.isnan(load_dataset(path).x).tolist() == [[False], [True]]
    assert "row 2, a: the value is missing" in get_load_error(path=path, reader_version=2)
