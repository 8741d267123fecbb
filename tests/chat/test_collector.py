import subprocess
import sys

LAUNCH_ENDS_WHILE_LITELLM_LOADS = """
import gc, sys
from bandstand.app.collector import pause_collections, resume_collections
from bandstand.runtime.llm.litellm_loader import import_litellm

def end_launch(event, arguments):
    if event == "import" and arguments[0] == "litellm.utils":
        resume_collections()

def collections():
    return sum(generation["collections"] for generation in gc.get_stats())

sys.addaudithook(end_launch)
pause_collections()
before = collections()
import_litellm()
loaded = collections()
kept = [[] for _ in range(10_000)]
print(loaded - before, collections() - loaded)
"""


def test_no_collection_holds_up_keys_when_launch_ends_while_litellm_loads():
    printed = subprocess.check_output([sys.executable, "-c", LAUNCH_ENDS_WHILE_LITELLM_LOADS], text=True)
    while_loading, afterwards = map(int, printed.split())
    assert while_loading == 0
    assert afterwards > 0
