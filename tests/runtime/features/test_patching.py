"""`apply_patch`."""

import difflib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandstand.runtime.api.commands.changes import Undo
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.features.patching.applying import patched
from bandstand.runtime.features.patching.format import parse_patch
from support.server import call


def patch(body):
    return call("apply_patch", patch=f"*** Begin Patch\n{body}\n*** End Patch")


def updated(text, hunks):
    (section,) = parse_patch(f"*** Begin Patch\n*** Update File: f\n{hunks}\n*** End Patch\n")
    return patched(text, section.hunks, "f").text


def files(project):
    return {str(path.relative_to(project)): path.read_bytes() for path in project.rglob("*") if path.is_file()}


CLASSES = "class A:\n    def f(self):\n        return 1\nclass B:\n    def f(self):\n        return 1\n"
SECOND_CHANGED = CLASSES[:-2] + "2\n"


@pytest.mark.parametrize(
    ("text", "hunks", "expected"),
    [
        ("a\nb\n", " a\n-b\n+c", "a\nc\n"),
        ("a\r\nb", "@@\n a\n+x\n b\n+y", "a\r\nx\r\nb\r\ny"),
        ("a\n", "@@\n+z", "a\nz\n"),
        ("", "@@\n+z", "z\n"),
        ("a\n", "@@\n-a", ""),
        ("x\nx\n", "@@\n-x\n+y\n*** End of File", "x\ny\n"),
        ("x\nx\n", "@@\n-x\n+y\n@@\n-x\n+z", "y\nz\n"),
        ("a\n\nb\nc\n", "@@ -1,3 +1,3 @@\n a\n\n-b\n+B\n\n@@\n-c\n+C", "a\n\nB\nC\n"),
        ("a\nb\nc\n", "@@\n-a\n+A\n b\n@@\n b\n-c\n+C", "A\nb\nC\n"),
        (CLASSES, "@@ class B\n@@     def f(self):\n-        return 1\n+        return 2", SECOND_CHANGED),
        (CLASSES, "@@ class B:\n class B:\n     def f(self):\n-        return 1\n+        return 2", SECOND_CHANGED),
        (CLASSES, "@@\n class B:\n@@\n-        return 1\n+        return 2", SECOND_CHANGED),
        ("def f():\n a\n b\n", "@@ def f():\n- a\n+ A\n@@ def f():\n- b\n+ B", "def f():\n A\n B\n"),
        ("if a: \n\tb – “c”\n", '@@\n if a:\n-    b - "c"\n+    d - "c"\n+    e', "if a: \n\td – “c”\n\te\n"),
        ("*** Add File: x\nb\n", "@@\n *** Add File: x\n-b\n+c", "*** Add File: x\nc\n"),
    ],
)
def test_hunks_land(text, hunks, expected):
    assert updated(text, hunks) == expected


@pytest.mark.parametrize(
    ("hunks", "said"),
    [
        ("@@\n-        return 1\n+        return 2", "fits at lines 3, 6"),
        ("@@ def f(self):\n-        return 1\n+        return 2", "fits at lines 3, 6"),
        ("@@ class A:\n+    x = 1", "Include a line to keep"),
        ("@@ class C:\n-class B:\n+class D:", "no line of the file"),
        ("@@\n-class B:\n+class D:\n@@\n-class A:\n+class C:", "Hunk 2 of f is out of order"),
        ("@@\n class B:\n-    def g(self):\n+    def h(self):", "4\tclass B:\n5\t    def f(self):"),
        ("@@\nclass B:\n+x", 'Line 4 of the patch, "class B:", must start with a space'),
        ("@@", "has no changes"),
    ],
)
def test_a_hunk_with_no_place_or_several_is_refused(hunks, said):
    with pytest.raises(ToolError, match="Nothing was changed") as refusal:
        updated(CLASSES, hunks)
    assert said in str(refusal.value)


def test_wrappings_are_ignored_and_a_cut_off_patch_is_not():
    plain = "*** Begin Patch\n*** Add File: a b.txt\n+x\n+\n*** End Patch"
    for wrapped in (f"apply_patch <<'EOF'\n{plain}\nEOF\n", f"```diff\n{plain}\n```", plain.replace("\n", "\r\n")):
        assert [(each.path, each.content) for each in parse_patch(wrapped)] == [("a b.txt", "x\n\n")]
    for broken, said in ((plain[:-14], "cut off"), ("--- a/f\n+++ b/f", "has this form"), ("", "has this form")):
        with pytest.raises(ToolError, match=said):
            parse_patch(broken)


LINES = st.lists(st.sampled_from(["", "a", "a ", "  a", "b", "}", "é\f", "@@", "-", "+c"]), max_size=14)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(LINES, LINES, LINES, LINES, st.sampled_from(["\n", "\r\n"]), st.integers(1, 3))
def test_the_diff_of_any_two_files_gives_the_second_or_is_called_ambiguous(head, old, new, tail, end, context):
    before, after = ["top", *head, *old, *tail], ["top", *head, *new, *tail]
    if hunks := "\n".join(list(difflib.unified_diff(before, after, n=context, lineterm=""))[2:]):
        try:
            result = updated("".join(line + end for line in before), hunks)
        except ToolError as error:
            assert "fits at lines" in str(error)
        else:
            assert result == "".join(line + end for line in after)


SEVERAL = """*** Add File: docs/new.md
+new
*** Update File: run.sh
*** Move to: bin/run.sh
@@
-echo old
+echo new
*** Delete File: picture.png
*** Update File: a.py
@@
-a = 1
+a = 2"""


@pytest.fixture
def before(project):
    for name, data in {"run.sh": b"echo old\n", "picture.png": b"\0\1", "a.py": b"\xef\xbb\xbfa = 1\r\n"}.items():
        (project / name).write_bytes(data)
    (project / "run.sh").chmod(0o775)
    return files(project)


async def test_several_files_have_one_card_and_one_undo(start, server, speak, project, before):
    speak("responses")
    server.script(patch(SEVERAL), "done")
    chat = await start()
    await chat.say("go")
    card = await chat.reply()
    await chat.idle()
    assert "apply_patch" in server.requests[0].tools
    assert (card.title, card.body.count("+++ b/")) == ("wants to change 5 files", 5)
    assert files(project) == {"docs/new.md": b"new\n", "bin/run.sh": b"echo new\n", "a.py": b"\xef\xbb\xbfa = 2\r\n"}
    assert (project / "bin/run.sh").stat().st_mode & 0o777 == 0o775
    await chat.do(chat.request(Undo()))
    assert files(project) == before


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("*** Update File: a.py\n@@\n-b = 1\n+b = 2", "not in the file"),
        ("*** Update File: a.py\n*** Move to: docs/new.md", "exists already"),
        ("*** Delete File: link", "is a link"),
        ("*** Add File: docs/new.md/inner\n+x", "docs/new.md"),
        ("*** Add File: .git/hooks/pre-commit\n+x", "Declined"),
        ("*** Update File: a.py\n*** Move to: ../outside.py", "Declined"),
    ],
)
async def test_a_patch_lands_whole_or_not_at_all(use, project, before, more, said):
    (project / "link").symlink_to("a.py")
    assert said in await use(patch(f"{SEVERAL}\n{more}"), approval_policy="workspace")
    assert files(project) == before | {"link": before["a.py"]}


async def test_only_openais_models_are_offered_it_and_the_request_stays_small(start, server, configure):
    offered = {}
    for model in ("openai/gpt-5.4", "openai/o3", "openai/qwen3-coder"):
        server.script("done")
        await (await start(model=model)).ask("hi")
        offered[model] = "apply_patch" in server.requests[-1].tools
        assert len(json.dumps(server.requests[-1].body, separators=(",", ":"), ensure_ascii=False).encode()) < 14_000
    assert list(offered.values()) == [True, True, False]


@pytest.mark.parametrize("denied", ["write_file", "edit_file"])
async def test_it_is_no_way_round_a_denied_tool(use, home, write, project, denied):
    write(home.settings / "agents" / "own.json", {"config": {"deniedTools": [denied]}})
    assert 'no tool "apply_patch"' in await use(patch("*** Add File: f\n+x"), agent="own")
    assert not files(project)
