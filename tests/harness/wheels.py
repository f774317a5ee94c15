"""Tiny releases for an index that a test serves."""

import io
import zipfile


def wheel(name, version, requires="", files=None, python=">=3.11"):
    """The file's name and its content."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        metadata += f"Requires-Python: {python}\n" + (requires and f"Requires-Dist: {requires}\n")
        archive.writestr(f"{info}/METADATA", metadata)
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
        for file, text in (files or {}).items():
            archive.writestr(file, text)
    return f"{name}-{version}-py3-none-any.whl", content.getvalue()
