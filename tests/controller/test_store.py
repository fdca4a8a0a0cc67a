from workerpool.kube.store import Store
from workerpool.plan.core.observed import parse

KEY = ("ns", "pod")


def body(uid, version):
    owner = [{"kind": "WorkerPool", "uid": "pool"}]
    return {
        "metadata": {"namespace": "ns", "name": "pod", "uid": uid, "resourceVersion": version, "ownerReferences": owner}
    }


def store(*bodies):
    def read(body):
        return body["metadata"]["uid"], body["metadata"]["resourceVersion"]

    made = Store(read, parse.owner, lambda *_: None)
    for each in bodies:
        made.note(each)
    return made


def test_late_news_of_a_deleted_pod_leaves_its_namesake_alone():
    pods = store(body("old", 1), body("new", 9), body("old", 2))
    pods.forget(KEY, "old", 3)
    assert pods.owned_by("pool") == [("new", 9)]


def test_an_answer_that_arrives_after_the_deletion_does_not_bring_a_pod_back():
    pods = store()
    pods.forget(KEY, "a", 5)
    pods.note(body("a", 4))
    assert list(pods) == []


def test_a_list_prunes_only_its_namespace_and_what_is_older_than_itself():
    pods = store(body("a", 5))
    pods.prune("ns", set(), 4)
    pods.prune("other", set(), 6)
    pods.prune("ns", {"a"}, 6)
    assert list(pods) == [("a", 5)]
    pods.prune("ns", set(), 6)
    assert pods.owned_by("pool") == []
