"""The smallest package that pip will install: tiny-1-py3-none-any.whl, with a script."""

import io
import zipfile


def wheel():
    files = {"tiny.py": "ANSWER = 42\ndef main(): print(ANSWER)\n",
             "tiny-1.dist-info/entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
             "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
             "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
             "tiny-1.dist-info/RECORD": ""}
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()
