"""A file system of the kind that users give Ray."""

from fsspec.implementations.local import LocalFileSystem


class Counting(LocalFileSystem):
    """A local disk that shardkeep cannot tell for one. It counts what ranged reads fetch."""

    cachable = False
    bytes_read = 0
    is_full = False

    def _open(self, path, mode="rb", **options):
        if self.is_full and "w" in mode:
            raise OSError("the quota is spent")
        return super()._open(path, mode, **options)

    def cat_file(self, *arguments, **options):
        contents = super().cat_file(*arguments, **options)
        self.bytes_read += len(contents)
        return contents
