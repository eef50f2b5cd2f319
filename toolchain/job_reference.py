"""Writes configs/job.schema.json and the keys in docs/job.md, from job_spec.proto.

./dev exec python -m toolchain.job_reference
"""

import json
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SCHEMA = ROOT / "configs/job.schema.json"
PAGE = ROOT / "docs/job.md"
MARKER = "<!-- The rest is generated from job_spec.proto by toolchain/job_reference.py. -->\n"

Json = dict[str, Any]

SCALARS = {
    "TYPE_BOOL": "boolean",
    "TYPE_DOUBLE": "number",
    "TYPE_INT32": "integer",
    "TYPE_INT64": "integer",
    "TYPE_STRING": "string",
}
BOUND_WORDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
KIND_WORDS = {
    "boolean": "`true`, `false`",
    "string": "text",
    "map": "a mapping",
    "struct": "a mapping",
    "list": "a list",
    "files": "text, or a list",
}
# The numbers of FileDescriptorProto.message_type and DescriptorProto.field.
MESSAGES, FIELDS = 4, 2
FORBIDDEN = "SWEEP_EFFECT_FORBIDDEN"


@dataclass
class Key:
    name: str
    # A JSON type, or "list", "files", "map", "struct" or "section".
    kind: str
    meaning: str
    # The field's `setting` option.
    setting: Json
    keys: list["Key"] = field(default_factory=list)

    @property
    def required(self) -> bool:
        return "required" in self.setting or any(key.required for key in self.keys)

    @property
    def sweepable(self) -> bool:
        effect = self.setting.get("sweep", FORBIDDEN)
        return effect != FORBIDDEN or any(key.sweepable for key in self.keys)

    @property
    def choices(self) -> list[str]:
        return self.setting["choices"].split(", ") if "choices" in self.setting else []

    @property
    def default(self) -> str | None:
        """As Markdown."""
        fixed = self.setting.get("default")
        return f"`{fixed}`" if fixed else self.setting.get("computedDefault")

    @property
    def bounds(self) -> dict[str, float]:
        """Under JSON Schema's names."""
        interval = self.setting.get("range", "(-inf, inf)")
        low, high = interval[1:-1].split(", ")
        ends = {
            {"[": "minimum", "(": "exclusiveMinimum"}[interval[0]]: low,
            {"]": "maximum", ")": "exclusiveMaximum"}[interval[-1]]: high,
        }
        return {name: json.loads(end) for name, end in ends.items() if not end.endswith("inf")}


def setting_of(entry: Json) -> Json:
    return dict(entry.get("options", {}).get("[traind.v1.setting]", {}))


class SpecFile:
    """job_spec.proto, as buf compiles it."""

    def __init__(self) -> None:
        command = ["buf", "build", "--path", "traind/v1/job_spec.proto", "-o", "-#format=json"]
        image = json.loads(subprocess.check_output(command, cwd=ROOT / "proto"))
        file = image["file"][-1]
        self.messages: list[Json] = file["messageType"]
        self.numbers = {f".traind.v1.{each['name']}": n for n, each in enumerate(self.messages)}
        self.comments: dict[tuple[int, ...], str] = {
            tuple(place["path"]): place["leadingComments"]
            for place in file["sourceCodeInfo"]["location"]
            if "leadingComments" in place
        }

    def keys(self, message: str = ".traind.v1.JobSpec") -> list[Key]:
        number = self.numbers[message]
        return [
            self._key(entry, (MESSAGES, number, FIELDS, index))
            for index, entry in enumerate(self.messages[number]["field"])
            if not setting_of(entry).get("internal")
        ]

    def _key(self, entry: Json, path: tuple[int, ...]) -> Key:
        keys = []
        if entry.get("typeName") in self.numbers:
            kind, keys = "section", self.keys(entry["typeName"])
            path = (MESSAGES, self.numbers[entry["typeName"]])
        elif entry.get("typeName") == ".google.protobuf.Struct":
            kind = "struct"
        elif entry["label"] == "LABEL_REPEATED":
            kind = "map" if "typeName" in entry else "list"
        elif setting_of(entry).get("format") == "FORMAT_FILES":
            kind = "files"
        else:
            kind = SCALARS[entry["type"]]
        meaning = " ".join(self.comments.get(path, "").split())
        if not meaning:
            raise SystemExit(f"job_spec.proto: give `{entry['name']}` a comment that explains it")
        return Key(entry["name"], kind, meaning, setting_of(entry), keys)


# A hub dataset, by the arguments of load_dataset.
DATASET_SCHEMA: Json = {
    "required": ["path"],
    "additionalProperties": False,
    "properties": {"path": {"type": "string"}}
    | {name: {"type": ["string", "number", "null"]} for name in ("name", "split", "revision")},
}


def section_schema(keys: list[Key]) -> Json:
    schema: Json = {"additionalProperties": False}
    if required := [key.name for key in keys if key.required]:
        schema["required"] = required
    return schema | {"properties": {key.name: key_schema(key) for key in keys}}


def value_schema(key: Key) -> Json:
    match key.kind:
        case "section":
            return {"type": ["object"]} | section_schema(key.keys)
        case "map":
            scalar = {"type": ["string", "number", "boolean"]}
            return {"type": ["object"], "additionalProperties": scalar}
        case "struct":
            return {"type": ["object"]}
        case "list":
            items = ["string", "integer"]
            return {"type": [*items, "array"], "items": {"type": items} | key.bounds, "minItems": 1}
        case "files":
            entry = {"type": ["string", "object"]} | DATASET_SCHEMA
            return entry | {"type": ["string", "object", "array"], "items": entry, "minItems": 1}
        case "number":
            # To a reader of YAML 1.1, such as PyYAML, 2e-4 is a string.
            return {"type": ["number", "string"], "pattern": r"^[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$"}
        case _:
            return {"type": [key.kind]}


def key_schema(key: Key) -> Json:
    schema: Json = {"description": key.meaning} | value_schema(key)
    if key.kind != "list":
        schema |= key.bounds
    if not key.required:
        schema["type"].append("null")
    if key.choices:
        schema["enum"] = [*key.choices, None]
    if key.default:
        schema["description"] += f" Default: {key.default}."
    if fixed := key.setting.get("default"):
        schema["default"] = fixed if key.kind in ("string", "list") else json.loads(fixed)
    return schema


def schema_text(keys: list[Key]) -> str:
    heading: Json = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Generated from job_spec.proto by toolchain/job_reference.py.",
        "title": "A traind job",
        "type": "object",
    }
    schema = heading | section_schema(keys)
    swept = "|".join(key.name for key in keys if key.sweepable)
    schema["properties"]["sweep"]["patternProperties"] = {
        rf"^({swept})\.[a-z_]+$": {"type": "array", "minItems": 1},
        rf"^({swept})$": {"type": "object", "additionalProperties": {"type": "array"}},
    }
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n"


def allowed_values(key: Key) -> str:
    if key.choices:
        return ", ".join(f"`{choice}`" for choice in key.choices)
    bounds = key.bounds
    parts = [f"{BOUND_WORDS[name]} {end:,}" for name, end in bounds.items()]
    if bounds.keys() == {"minimum", "maximum"}:
        parts = [f"{bounds['minimum']:,} to {bounds['maximum']:,}"]
    if key.kind in KIND_WORDS or not parts:
        parts.insert(0, KIND_WORDS.get(key.kind, "a number"))
    for option, unit in (("maxBytes", "bytes"), ("maxItems", "entries")):
        if option in key.setting:
            parts.append(f"at most {key.setting[option]:,} {unit}")
    return ", ".join(parts)


def with_links(prose: str) -> str:
    return re.sub(r"docs/(([a-z-]+\.md)(#[a-z-]+)?)", r"[\2](\1)", prose)


def table(keys: list[Key], prefix: str = "") -> str:
    lines = ["| key | default | values | meaning |", "|---|---|---|---|"]
    for key in keys:
        default = "required" if key.required else key.default or "unset"
        cells = (f"`{prefix}{key.name}`", default, allowed_values(key), with_links(key.meaning))
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def page_text(keys: list[Key]) -> str:
    parts = [table([key for key in keys if not key.keys])]
    for key in keys:
        if key.keys:
            parts += [f"### {key.name}", with_links(key.meaning), table(key.keys, f"{key.name}.")]
    written, _ = PAGE.read_text().split(MARKER)
    return written + MARKER + "\n" + "\n\n".join(parts) + "\n"


def generated_files() -> dict[Path, str]:
    keys = SpecFile().keys()
    return {SCHEMA: schema_text(keys), PAGE: page_text(keys)}


if __name__ == "__main__":
    for file, text in generated_files().items():
        file.write_text(text)
