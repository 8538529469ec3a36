"""The container of a state: an uncompressed ZIP archive whose comment is its SHA-256.

`zipfile` defines the format. For a small state it takes about ten times as long as the few records
that are packed and read here, so that `combine` would take 1.7 times as long. It still handles
every archive that is not plain, and the tests require both ways to give the same bytes.
"""

import hashlib
import io
import re
import struct
import zipfile
import zlib

MAGIC = b"PK\x03\x04"
_DIGEST_BYTES = 64

# The records of an entry, of its line in the directory, and of the end, as in PKWARE's APPNOTE.
_ENTRY, _LISTING, _END = map(struct.Struct, ("<14x3I2H", "<6s26s6xII", "<4s4x2H2IH"))
_PLAIN_ENTRY = MAGIC + b"\x14\0\0\0\0\0"  # version 2.0, no flags and no compression
_FIRST_DATE = b"\0\0\x21\0"  # midnight on 1 January 1980
_LISTED, _MODE = b"PK\x01\x02\x14\x03", 0o600 << 16  # as `zipfile` writes them on Unix
_NAME = re.compile(rb"[0-9]+\.npy|header\.json").fullmatch

Entries = dict[str, tuple[bytes, memoryview]]  # each in two parts, so that no array is copied


def size_of(entries: Entries) -> int:
    return sum(len(start) + len(rest) for start, rest in entries.values())


def write_archive(entries: Entries) -> bytes:
    is_plain = size_of(entries) < 1 << 30 and len(entries) < 0xFFFF
    return _plain_archive(entries) if is_plain else _any_archive(entries)


def verified_checksum(data: bytes) -> bytes | None:
    """Return an archive's checksum, or None if that does not match its bytes."""
    checksum = data[-_DIGEST_BYTES:]
    return checksum if checksum == _digest(memoryview(data)) else None


def read_entries(data: bytes) -> dict[str, bytes]:
    return _plain_entries(data) or _any_entries(data)


def _any_archive(entries: Entries) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, (start, rest) in entries.items():
            is_large = len(start) + len(rest) > 1 << 30
            # A bare ZipInfo has a fixed date, so equal states give equal bytes.
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=is_large) as file:
                file.write(start)
                file.write(rest)
        archive.comment = bytes(_DIGEST_BYTES)
    with buffer.getbuffer() as view:
        view[-_DIGEST_BYTES:] = _digest(view)
    return buffer.getvalue()


def _plain_archive(entries: Entries) -> bytes:
    """Return the same bytes as `_any_archive`, if they need no ZIP64 fields."""
    pieces, listings, at = list[bytes | memoryview](), [], 0
    for text, (start, rest) in entries.items():
        name, size = text.encode(), len(start) + len(rest)
        sizes = _ENTRY.pack(zlib.crc32(rest, zlib.crc32(start)), size, size, len(name), 0)
        record = _PLAIN_ENTRY + _FIRST_DATE + sizes[len(_PLAIN_ENTRY + _FIRST_DATE) :]
        listings.append(_LISTING.pack(_LISTED, record[4:], _MODE, at) + name)
        pieces += record + name + start, rest
        at += len(record) + len(name) + size
    directory, n, digest = b"".join(listings), len(listings), hashlib.sha256()
    pieces.append(directory + _END.pack(b"PK\x05\x06", n, n, len(directory), at, _DIGEST_BYTES))
    for piece in pieces:
        digest.update(piece)
    return b"".join([*pieces, digest.hexdigest().encode()])


def _digest(data: memoryview) -> bytes:
    # ZIP's own checksums cover the entries but not the directory.
    return hashlib.sha256(data[:-_DIGEST_BYTES]).hexdigest().encode()


def _any_entries(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # Compressed or overlapping entries could unpack to any size.
        if sum(entry.file_size for entry in archive.filelist) > len(data):
            raise ValueError("it claims more data than it holds")
        return {entry.filename: archive.read(entry) for entry in archive.filelist}


def _plain_entries(data: bytes) -> dict[str, bytes] | None:
    """Read an archive that is laid out as `write_archive` does it.

    Its entries are uncompressed and lie end to end, and its directory is just the one that they
    call for. Any other archive gives None, so `zipfile` decides what is refused.
    """
    entries, at, listings = {}, 0, []
    while data.startswith(_PLAIN_ENTRY, at) and at + _ENTRY.size < len(data) < 1 << 31:
        crc, n_packed, n_bytes, n_name, n_extra = _ENTRY.unpack_from(data, at)
        start = at + _ENTRY.size + n_name
        name, contents = data[start - n_name : start], data[start : start + n_bytes]
        if n_packed != n_bytes or n_extra or zlib.crc32(contents) != crc or not _NAME(name):
            return None
        listings.append(_LISTING.pack(_LISTED, data[at + 4 : at + _ENTRY.size], _MODE, at) + name)
        entries[name.decode()], at = contents, start + n_bytes
    if (n := len(listings)) > 0xFFFF or at > len(data):
        return None
    directory = b"".join(listings)
    end = _END.pack(b"PK\x05\x06", n, n, len(directory), at, _DIGEST_BYTES)
    return entries if data[at:-_DIGEST_BYTES] == directory + end else None
