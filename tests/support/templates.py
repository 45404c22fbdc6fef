"""Reading a synthesized template."""

import json

FUNCTIONS = ("Provision", "Lifecycle", "Interruption", "Sweep", "Refresh", "Install")


class Template:
    def __init__(self, path):
        self.path = path
        self.whole = json.loads(path.read_text())
        self.resources = self.whole["Resources"]

    def of(self, type_):
        return {key: each["Properties"] for key, each in self.resources.items() if each["Type"] == f"AWS::{type_}"}

    def one(self, type_, prefix):
        (found,) = (each for key, each in self.of(type_).items() if key.startswith(prefix))
        return found

    def grants(self, role, action):
        (policy,) = self.one("IAM::Role", role)["Policies"]
        return [each for each in policy["PolicyDocument"]["Statement"] if action in listed(each["Action"])]

    def who_may(self, action):
        return {role for role in (*FUNCTIONS, "Shim") if self.grants(role, action)}


def listed(value):
    return value if isinstance(value, list) else [value]


def text(value):
    """A property as it will read, with each reference shown as the logical id that it names."""
    if isinstance(value, str):
        return value
    if "Fn::Join" in value:
        return "".join(map(text, value["Fn::Join"][1]))
    return value.get("Ref") or value["Fn::GetAtt"][0]
