"""The text that a user's files give to the metadata of an ONNX file."""

from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.program.folders import expanded
from opdiff.program.yaml_text import read_yaml, under

# RapidOCR reads a recogniser's dictionary from this entry, with one character a line.
CHARACTER = "character"


def named_file(value: str) -> str | None:
    """The FILE of ``@FILE``. A value that starts with ``@@`` is text."""
    return value[1:] if value.startswith("@") and not value.startswith("@@") else None


def read_value(value: str) -> str:
    """A file's text has plain line breaks, and none at its end."""
    if (file := named_file(value)) is None:
        return value.removeprefix("@")
    try:
        text = expanded(file).read_text(encoding="utf-8-sig").rstrip("\n")
    except OSError as error:
        raise OpdiffError(
            f"Cannot read the metadata file {file}: {error.strerror}. For text that starts with "
            "@, write @@."
        ) from None
    except ValueError:
        raise OpdiffError(f"The metadata file {file} is not in UTF-8. Save it as UTF-8.") from None
    if not text:
        raise OpdiffError(f"The metadata file {file} is empty. Check the path.")
    return text


def read_dictionary(config: Path) -> dict[str, str]:
    """The entry for the dictionary in a recogniser's config, if it has one."""
    characters = under(read_yaml(config, as_text=True), "PostProcess", "character_dict")
    if not (characters and isinstance(characters, list)):
        return {}
    for number, character in enumerate(characters, 1):
        if not isinstance(character, str) or character.splitlines() != [character]:
            raise OpdiffError(
                f"Item {number} of character_dict in {config} is {character!r:.40}, and must be "
                "one line of text. Put a space or a sign such as ? in quotes."
            )
    return {CHARACTER: "\n".join(characters)}
