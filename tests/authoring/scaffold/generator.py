"""Random JSON Schemas of tools, and calls that fit them."""

import random

KEYS = ["id", "dry_run", "userName", "content-type", "in", "名字", "value", "google", "a.b", "self"]
ANY_JSON = [None, True, 0, -7, 2**60 + 1, 0.1, "", "text", [], [None, [1]], {}, {"k": {"n": None}}]
SECRET = "correct horse"
SCALARS = [
    ({"type": "string"}, ["", "a", "中文 🙂", "null"]),
    ({"type": "string", "minLength": 1, "pattern": "^[a-z]+$"}, ["a", "word"]),
    ({"type": "string", "format": "date"}, ["2024-05-15"]),
    ({"type": "string", "format": "password"}, [SECRET]),
    ({"type": "string", "writeOnly": True}, [SECRET]),
    ({"type": "integer"}, [0, -1, 2**53 + 1]),
    ({"type": "integer", "minimum": 1, "maximum": 9}, [1, 9]),
    ({"type": "number", "exclusiveMinimum": -1}, [0, 0.1, 3, 1e22]),
    ({"type": "boolean"}, [True, False]),
    ({"enum": ["a", "b", None]}, ["a", None]),
    ({"enum": [1, "one", [1]]}, [1, "one", [1]]),
    ({"enum": [[1], [2]]}, [[1]]),
    ({"type": ["string", "integer"]}, ["1", 1]),
    ({"type": "null"}, [None]),
    ({"type": "object"}, [{}, {"deleted_at": None}]),
    ({"type": "array"}, [[], [1, None, {}]]),
    ({}, ANY_JSON),
    (True, ANY_JSON),
]


class Generator:
    """Makes a schema together with a function that draws ordinary values that fit the schema."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.definitions = {}

    def tool(self):
        schema, draw = self.random.choice([self.object] * 6 + [self.union, self.extension])(3)
        return schema | {"$defs": self.definitions}, draw

    def value(self, depth):
        kinds = [self.object, self.array, self.map, self.tuple, self.nullable, self.nullable]
        kinds += [self.reference, self.union, self.extension, self.tree]
        if depth and self.random.random() < 0.6:
            return self.random.choice(kinds)(depth - 1)
        schema, values = self.random.choice(SCALARS)
        return schema, lambda: self.random.choice(values)

    def object(self, depth, keys=KEYS, others=(None, None, False, True)):
        members = {
            k: self.value(depth) for k in self.random.sample(keys, self.random.randint(1, 4))
        }
        required = [key for key in members if self.random.random() < 0.5]
        properties = {key: schema for key, (schema, _) in members.items()}
        for key, (own, draw_own) in members.items():
            if isinstance(own, dict) and self.random.random() < 0.3:
                default = self.random.choice([draw_own(), self.random.choice(ANY_JSON)])
                properties[key] = own | {"default": default}
        schema = {"type": "object", "properties": properties, "required": required}
        if (allows_others := self.random.choice(others)) is not None:
            schema["additionalProperties"] = allows_others

        def draw():
            given = [key for key in members if key in required or self.random.random() < 0.6]
            extra = {"extra": self.random.choice(ANY_JSON)} if allows_others else {}
            return {key: members[key][1]() for key in given} | extra

        return schema, draw

    def array(self, depth):
        (items, draw), least = self.value(depth), self.random.randint(0, 1)
        schema = {"type": "array", "items": items, "minItems": least}
        return schema, lambda: [draw() for _ in range(self.random.randint(least, 2))]

    def map(self, depth):
        values, draw = self.value(depth)
        schema = {"type": "object", "additionalProperties": values}
        return schema, lambda: {key: draw() for key in self.random.sample(KEYS, 2)}

    def tuple(self, depth):
        (first, draw_first), (rest, draw_rest) = self.value(depth), self.value(depth)
        schema = {"type": "array", "prefixItems": [first], "items": rest}
        return schema, lambda: [draw_first(), draw_rest()]

    def nullable(self, depth):
        schema, draw = self.value(depth)
        has_type = isinstance(schema, dict) and isinstance(schema.get("type"), str)
        if has_type and not schema.keys() & {"anyOf", "if"} and self.random.random() < 0.5:
            schema = schema | {"type": [schema["type"], "null"]}
        else:
            schema = {"anyOf": [schema, {"type": "null"}]}
        return schema, lambda: self.random.choice([None, draw()])

    def reference(self, depth):
        schema, draw = self.value(depth)
        self.definitions[name := str(len(self.definitions))] = schema
        return {"$ref": f"#/$defs/{name}"}, draw

    def union(self, depth):
        branches = [self.object(depth), self.object(depth)]
        schema = {"anyOf": [schema for schema, _ in branches]}
        return schema, lambda: self.random.choice(branches)[1]()

    def extension(self, depth):
        """An object with more keys under `allOf`, or under a condition."""
        base, draw_base = self.object(depth, KEYS[:5], others=[None])
        more, draw_more = self.object(depth, KEYS[5:], others=[None])
        forms = [{"allOf": [base, more]}, base | {"anyOf": [more]}, base | {"if": {}, "then": more}]
        return self.random.choice(forms), lambda: draw_base() | draw_more()

    def tree(self, depth):
        leaf, draw = self.value(depth)
        reference = {"$ref": f"#/$defs/{(name := str(len(self.definitions)))}"}
        properties = {"leaf": leaf, "next": reference}
        self.definitions[name] = {"type": "object", "properties": properties}
        return reference, lambda: {"leaf": draw(), "next": {"next": {"leaf": draw()}}}

    def disturbed(self, value):
        """The value with one key added, or one part replaced, at any depth."""
        if isinstance(value, list) and value:
            return [self.disturbed(value[0]), *value[1:]]
        if not isinstance(value, dict):
            return self.random.choice([None, *ANY_JSON])
        key = self.random.choice([*value, "dryRun", "undeclared"])
        return value | {key: self.disturbed(value.get(key))}


def same_json(first, second):
    """Python's `==` alone would take `true` for 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_json(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_json, first, second))
    return first == second and isinstance(first, bool) == isinstance(second, bool)
