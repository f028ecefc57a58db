"""How a user names a file or a folder."""

import os

#: A local path or an fsspec URL.
PathLike = str | os.PathLike[str]
