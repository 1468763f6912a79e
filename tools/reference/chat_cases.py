"""Write conversations and small templates, with the text that transformers renders for each.

python tools/reference/chat_cases.py conversations > internal/front/chat/testdata/conversations.json
python tools/reference/chat_cases.py snippets > internal/front/chat/template/testdata/snippets.json

Needs transformers and gguf. Conversations use the template of testdata/qwen4exp-tiny.
"""

import json
import sys
from typing import Any

import gguf
from transformers.utils.chat_template_utils import render_jinja_template

Json = dict[str, Any]

FIXTURE = "testdata/qwen4exp-tiny/qwen4exp-tiny-00001-of-00002.gguf"

VALUES = {
    "z": [1, 1.0, -0.0, 1e-5, 0.0001, 1e16, 123456.5, 2**70, True, None],
    "a": {
        "empty": {},
        "none": [],
        "text": "<é>&\"'\\/\n\t\x00\x7f\u00a0\u2028🙂",
        "it's": "it's",
    },
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "edit",
            "description": "Change a file — «carefully» & <once>",
            "parameters": {
                "type": "object",
                "properties": {
                    "path": {"type": "string"},
                    "line": {"type": "integer", "maximum": 9007199254740991},
                    "fuzz": {"type": "number", "default": 1.0},
                },
                "required": ["path"],
            },
        },
    },
    {"type": "function", "function": {"name": "now"}},
]

SNIPPETS = [
    "{{ v | tojson }}",
    "{{ v|tojson(indent=2) }}",
    "{{ v | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{{ v }} {{ v.z[1] | string }} {{ none }} {{ v.z[7] }} [{{ missing }}]",
    r"[{{ ' \x1c\u3000a b\x1f\n' | trim }}] [{{ 'xax' | trim('x') }}] {{ '\r\'\u00e9 | tojson }} \d' }}",
    "a\n  {% if true %}\n  b\n  {% endif %}\n  {# note #}\nc\n",
    "a {{ 1 }}{%- if true -%}{{ 2 }} b {% endif %}{{ 3 }}\nc",
    "a\n  {%+ if true +%}\nb {#- it's -#} c\r\n{% endif %}\n\n",
    "{% set x = {'a': {'b': 1}} %}{{ {'a': {'b': x}} | tojson }}{{ 1 }}} 'quoted' \\n \"}",
    "{% macro m(x) %}\n <{{ x }}>\n{% endmacro %}{{ m(1) | trim if true else 'no' }}",
    "{% set s %} a {% endset %}[{{ s }}]{% for i in [1, 2, 3] %}{% if i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{{ strftime_now('%Y-%m-%d') | length }}",
    # A method wins after a dot, and a key in brackets. A namespace has no methods.
    (
        "{% set d = {'items': 1, 'keys': 2, 'values': 3, 'get': 4, 'copy': 5, 'title': 6} %}"
        "{% for k, x in d.items() %}{{ k }}{{ x }}{% endfor %} {{ d.keys() | list }} {{ d.values() | list }} "
        "{{ d.get('get') }} {{ d.get('no') }} {{ d.copy() | length }} {{ d['items'] }} {{ d.title }} {{ d.items is number }}"
    ),
    "{% set ns = namespace(items=[1], count=2) %}{% set ns.items = ns.items + [2] %}{{ ns.items }}{{ ns.count }}",
    "[{{ v.z['type'] }}{{ 'abc'['type'] }}] {{ v.z.0 }} {{ 'héllo'[1] }} {{ v.z[-1] }} {{ v.z[:2] }} {{ 'abc'[::-1] }}",
    "{{ dict({'c': 0}, b=1, a=2, **{'c': 3}) }}",
    # Scopes and statements.
    (
        "{% set x = 0 %}{% for i in [1, 2] %}{{ x }}{{ y }}{% set x = i %}{% set y = i %}"
        "{% for j in 'ab' %}{{ x }}{% set x = j %}{% endfor %}{% endfor %}{{ x }}"
    ),
    "{% for a, b, c in [(1, 2, 3), (4, 5, 6)] if b > 2 %}{{ loop.index }}{{ a }}{{ c }}{% else %}no{% endfor %}",
    "{% set a, b = 'x:y:z'.split(':', 1) %}{{ b }}{{ a }}{% set s | trim | upper %} s {% endset %}{{ s }}",
    "{% macro m(a, by=', ', l=[1, 2]) %}{{ l | join(by) }}{{ a }}{% endmacro %}{{ m(0) }} {{ m(0, l=[3, 4]) }}",
    "{% filter replace('a', none) | upper %}ab{% endfilter %}{% raw %}\n{{ a }} {% if {% endraw %}\nb",
    # Operators and tests.
    "{{ 'a' 'b' ~ none ~ 1.0 ~ [none, 'é'] ~ 2 * 3 }} {{ 1 < 3 < 2 }} {{ '10' < '9' }} {{ -1 % 3 }} {{ 1e3 }} {{ true == 1 }}",
    "{{ '%s is %03d%%' % ('a', 7) }} {{ '%.1f' | format(2) }} {{ '{} {{}} {b}'.format(none, b=1) }} {{ none == null }}",
    (
        "{{ 'a' is sequence }} {{ {} is sequence }} {{ missing is iterable }} {{ none is iterable }} {{ true is number }} "
        "{{ 6 is divisibleby 3 }} {{ false is sameas false }} {{ 1 is not in [2] }} {{ 'a' ~ 1 is string }}"
    ),
    # Filters and methods.
    "{{ v.a | list }} {{ v.a | first }} {{ 'ab' | last }} {{ v.a | join('/') }} {{ v.z | join }} {{ missing | list }}",
    (
        "{% set l = [{'a': {'b': 'x'}}, {'a': {'b': 'Y'}}, {'a': {}}] %}{{ l | map(attribute='a.b', default='-') | list }} "
        "{{ l | selectattr('a.b') | sort(attribute='a.b', reverse=true) }} {{ l | rejectattr('a.b', 'eq', 'x') | list }}"
    ),
    (
        "{{ ['a', none] | map('upper') | list }} {{ [0, 1, none] | select | list }} {{ ['B', 'a', 'b'] | unique | min }} "
        "{% for k, x in {'B': 1, 'a': 2} | dictsort %}{{ k }}{% endfor %} {{ [1, 2.5] | sum }} {{ '2.7' | int }}{{ '1x' | int }}"
    ),
    r"{{ 'a\n\nb\n' | indent(2) }}|{{ 'a\n\nb' | indent('>', true, true) }}|{{ '' | default('d', true) }}{{ none | lower }}",
    r"{{ ' a b  c '.split(none, 1) }} {{ ' a b  c '.rsplit(none, 1) }} {{ 'a.b.c'.rsplit('.', 1) }} {{ 'a\r\nb\n'.splitlines() }}",
    (
        r"{{ 'ab'.startswith(('x', 'a')) }} {{ 'éa a'.find('a') }} {{ 'éa a'.rfind('a') }} {{ '-'.join(['a', 'b']) }} "
        r"{{ 'aB_cd'.title() }} {{ 'aB'.capitalize() }} [{{ '\u3000a\x0b'.lstrip().rstrip() }}] {{ '12'.isdigit() }}"
    ),
]


def say(role: str, content: Any, **fields: Any) -> Json:
    return {"role": role, "content": content, **fields}


def call(name: str, arguments: Json) -> Json:
    return {
        "id": "call12345",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def conversations() -> list[Json]:
    system, user = say("system", " Be brief.\n"), say("user", "Héllo 你好\x1f")
    result = say("tool", "done\n", tool_call_id="call12345")
    edit = call(
        "edit",
        {"path": "\ta.go\n", "line": 3, "fuzz": 1.0, "all": False, "more": VALUES},
    )
    chat = [
        system,
        user,
        say("assistant", "Hi.", reasoning_content="Greet."),
        say("user", "Go on"),
    ]
    parts = [{"type": "text", "text": "one "}, {"type": "text", "text": "two"}]
    return [
        {"messages": [user]},
        {"messages": [user], "kwargs": {"enable_thinking": False}},
        {
            "messages": [say("system", ""), user, user],
            "kwargs": {"reasoning_effort": "medium"},
        },
        {"messages": chat, "kwargs": {"reasoning_effort": "low"}},
        {"messages": chat, "kwargs": {"preserve_thinking": False}},
        {"messages": [say("system", parts), say("user", parts)]},
        {
            "messages": [system, user, say("assistant", "", tool_calls=[edit]), result],
            "tools": TOOLS,
        },
        {
            "messages": [
                user,
                say(
                    "assistant",
                    "Both.",
                    reasoning_content="Two.",
                    tool_calls=[call("now", {}), edit],
                ),
                result,
                result,
                say("user", "Thanks"),
            ],
            "tools": TOOLS,
        },
    ]


def render(
    template: str, messages: list[Json], tools: list[Json] | None, variables: Json
) -> str:
    texts, _ = render_jinja_template(
        [messages],
        tools=tools,
        chat_template=template,
        add_generation_prompt=True,
        **variables,
    )
    return str(texts[0])


def main() -> None:
    cases: list[Json]
    if sys.argv[1:] == ["snippets"]:
        cases = [
            {"source": source, "text": render(source, [], None, {"v": VALUES})}
            for source in SNIPPETS
        ]
    else:
        template = gguf.GGUFReader(FIXTURE).fields["tokenizer.chat_template"].contents()
        cases = [
            case
            | {
                "text": render(
                    template,
                    case["messages"],
                    case.get("tools"),
                    case.get("kwargs", {}),
                )
            }
            for case in conversations()
        ]
    print(json.dumps({"version": 1, "v": VALUES, "cases": cases}))


if __name__ == "__main__":
    main()
