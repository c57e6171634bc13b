"""The operations that Kernelfarm uses, as GitHub's own OpenAPI description has them.

`description.json` is cut from `generated/api.github.com.json` of the npm package @octokit/openapi 24.0.0
(LICENSE.octokit-openapi.txt). `python -m tests.github.description FILE` cuts it again.
"""

import json
import re
import sys
from functools import cache
from pathlib import Path

FILE = Path(__file__).with_suffix(".json")
REPO = "/repos/{owner}/{repo}"
USED = [
    "GET /user",
    "GET /app",
    "POST /app/installations/{installation_id}/access_tokens",
    f"GET {REPO}",
    f"GET {REPO}/installation",
    f"GET {REPO}/pulls",
    f"GET {REPO}/pulls/{{pull_number}}",
    f"GET {REPO}/issues/comments",
    f"PATCH {REPO}/issues/comments/{{comment_id}}",
    f"GET {REPO}/issues/{{issue_number}}/comments",
    f"POST {REPO}/issues/{{issue_number}}/comments",
    f"GET {REPO}/collaborators/{{username}}/permission",
    f"POST {REPO}/statuses/{{sha}}",
    f"GET {REPO}/commits/{{ref}}/check-runs",
    f"POST {REPO}/check-runs",
    f"PATCH {REPO}/check-runs/{{check_run_id}}",
]


@cache
def operations():
    return json.loads(FILE.read_text())


def find(method, path):
    """The operation's name, its description and the values in its path."""
    for name, operation in operations().items():
        if match := re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", operation["route"]), f"{method} {path}"):
            return name, operation, match.groupdict()
    return None, None, {}


def cut(whole):
    def resolved(node):
        while "$ref" in node:
            _, *keys = node["$ref"].split("/")
            node = whole[keys[0]][keys[1]][keys[2]]
        return node

    def schema(node, depth, is_answer):
        """As JSON Schema. It allows no unknown key, and lets an answer leave keys out."""
        node = resolved(node)
        if "properties" not in node and (choices := node.get("oneOf") or node.get("anyOf")):
            nullable = [{"type": "null"}] if node.get("nullable") else []
            return {"anyOf": [schema(each, depth, is_answer) for each in choices] + nullable}
        kept = {key: node[key] for key in ("type", "enum", "maxLength", "maxItems") if key in node}
        if node.get("nullable"):
            kept |= {
                key: [*kept[key], None] if key == "enum" else [kept[key], "null"]
                for key in ("type", "enum")
                if key in kept
            }
        if "items" in node:
            kept["items"] = schema(node["items"], depth, is_answer)
        if node.get("properties") and depth:
            kept["properties"] = {key: schema(each, depth - 1, is_answer) for key, each in node["properties"].items()}
            kept |= {"additionalProperties": False, "required": [] if is_answer else node.get("required", [])}
        return kept

    # Only the description of webhooks admits what a deleted fork does.
    for name in ("pull-request", "pull-request-simple"):
        head = whole["components"]["schemas"][name]["properties"]["head"]["properties"]
        head["repo"] = {"type": "object", "nullable": True}

    found = {}
    for route in USED:
        method, path = route.split()
        operation = whole["paths"][path][method.lower()]
        status = min(operation["responses"])
        answer = resolved(operation["responses"][status])["content"]["application/json"]
        parameters = [each for each in map(resolved, operation.get("parameters", [])) if each["in"] == "query"]
        body = operation.get("requestBody", {}).get("content", {}).get("application/json")
        found[operation["operationId"]] = {
            "route": route,
            "query": {each["name"]: resolved(each["schema"]).get("enum") for each in parameters},
            "body": body and schema(body["schema"], 3, False),
            "status": int(status),
            "answer": schema(answer["schema"], 2, True),
            "example": resolved(next(iter(answer["examples"].values())))["value"],
        }
    return found


if __name__ == "__main__":
    lines = (
        f"{json.dumps(name)}: {json.dumps(each)}"
        for name, each in cut(json.loads(Path(sys.argv[1]).read_text())).items()
    )
    # The example of a token would alarm secret scanners.
    FILE.write_text(re.sub(r"ghs_\w+", "example", "{\n" + ",\n".join(lines) + "\n}\n"))
