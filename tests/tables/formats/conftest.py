from tests.tables.files.conftest import any_blocks, labelled, write  # noqa: F401
