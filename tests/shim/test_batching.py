import json

from joiner.api.messages import LifecycleHint, ProvisionHint
from joiner_shim.api_server import parse
from joiner_shim.hints import hint, provisioning_window


def sends(arrivals):
    """When messages would leave, for pods that arrive at these times."""
    window, sent, waiting = provisioning_window(), [], False
    for now in arrivals:
        if waiting and window.closes() <= now:
            sent.append(window.closes())
            waiting = False
        window.arrive(now, first=not waiting)
        waiting = True
    return [*sent, window.closes()]


def test_a_lone_pod_waits_less_than_a_fifth_of_a_second():
    (sent,) = sends([100])

    assert 100 < sent < 100.2


def test_a_quick_rollout_goes_in_one_message():
    assert len(sends([index * 0.05 for index in range(30)])) == 1


def test_the_window_widens_to_gather_a_slow_rollout():
    assert len(sends([index * 0.25 for index in range(15)])) == 2


def test_endless_arrivals_do_not_hold_a_pod_back():
    assert sends([index * 0.1 for index in range(120)])[0] == 5


def test_the_window_is_narrow_again_after_a_lull():
    assert sends([index * 0.05 for index in range(100)] + [20])[-1] < 20.2


def test_any_number_of_pods_makes_one_message_of_one_billing_unit():
    message, left = hint("provision", [("pods", f"{'n' * 63}/{index:0253}") for index in range(5000)])

    assert left == []
    assert ProvisionHint.model_validate(message).pods
    assert len(json.dumps(message)) < 64 * 1024


def test_every_node_is_named_however_many_messages_it_takes():
    nodes = [f"node-{index}" for index in range(25)]
    left, messages = [("nodes", name) for name in nodes], []
    while left:
        message, left = hint("lifecycle", left)
        messages.append(LifecycleHint.model_validate(message))

    assert len(messages) == 3
    assert [name for message in messages for name in message.nodes] == nodes


def test_a_page_with_fields_nested_too_deeply_for_python_is_still_read():
    deep = '{"f:a":' * 9000 + "{}" + "}" * 9000
    name = r'"a \\\" } ] {"'
    page = f'{{"items": [{{"name": {name}, "fieldsV1": {deep}, "uid": 1}}, {{"fieldsV1": {deep}, "uid": 2}}]}}'

    items = parse(page.encode())["items"]

    assert [(each.get("name"), each["uid"]) for each in items] == [('a \\" } ] {', 1), (None, 2)]
