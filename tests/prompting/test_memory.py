from statelatch_sidecar.prompting.memory import Memory
from tests.prompting.store import store
from tests.support.policies import policy_from
from tests.support.script import Script

SEARCHING = "initial: a\nstates: {a: {actions: [look]}}\nactions: {look: {lookup: true}}"


def taught(script, action, params):
    memory = Memory()
    memory.prompted(script.session, "version", "tea")
    decision = script.propose(action, params)
    memory.decided(script.session, decision)
    assert memory.earlier(script.session, "tea").action == action
    return memory


def test_another_version_of_the_policy_has_its_own_cache():
    memory = taught(Script(store("")), "search", {"query": "tea"})
    assert memory.earlier(Script(store("# Changed.")).session, "tea") is None


def test_sessions_without_a_subject_share_nothing():
    script = Script(policy_from(SEARCHING), subject="")
    memory = taught(script, "look", {})
    assert memory.earlier(script.another("s2", subject="").session, "tea") is None
