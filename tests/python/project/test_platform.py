"""What only Linux has stays in src/base/platform.cc."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
PLATFORM = ROOT / "src/base/platform.cc"

CALLS = """accept4 copy_file_range epoll_\\w+ eventfd fallocate fdatasync f?statfs getrandom gettid
    inotify_\\w+ madvise memfd_create mincore mremap pipe2 posix_fadvise posix_fallocate ppoll prctl
    renameat2 sched_[gs]etaffinity sendfile signalfd splice statx sync_file_range syncfs syscall
    timer_create timer_settime timerfd_\\w+ \\w+xattr"""
CALL = "|".join(CALLS.split())
LINUX_ONLY = re.compile(
    # `fsync` is portable, but macOS needs more: see SyncDescriptor.
    rf"(?<![\w.>])({CALL}|fsync)\(|<linux/|\"/proc/|\"/sys/|__linux__|\bst_[acm]tim\b"
    r"|\b(MADV_\w+|MAP_POPULATE|O_DIRECT|O_NOATIME|O_PATH|O_TMPFILE|TEMP_FAILURE_RETRY)\b"
)


def test_no_other_source_uses_it():
    assert LINUX_ONLY.search(PLATFORM.read_text())
    found = [
        (str(source.relative_to(ROOT)), match[0])
        for folder in ("src", "include", "python/bindings")
        for source in sorted((ROOT / folder).rglob("*.[ch]*"))
        if source != PLATFORM
        for match in LINUX_ONLY.finditer(re.sub("//.*", "", source.read_text()))
    ]
    assert found == []


def test_that_file_compiles_without_it_and_still_syncs(tmp_path):
    flags = ["-std=c++20", "-U__linux__", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/src"]
    subprocess.check_call(["c++", *flags, "-c", PLATFORM, "-o", tmp_path / "platform.o"])
    listing = subprocess.check_output(
        ["nm", "--undefined-only", tmp_path / "platform.o"], text=True
    )
    assert "fsync" in listing.split()
    assert [name for name in listing.split() if re.fullmatch(CALL, name)] == []
