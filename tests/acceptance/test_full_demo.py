"""The history that the demo's recording is made from."""

from tests.services import kernelfarm, kernelfarm_json


def test_each_fault_that_the_tests_pass_over_is_found_and_nothing_else(home):
    assert kernelfarm("demo", "--full", "--no-serve", "--device", "interpreter").returncode == 0
    reports = [kernelfarm_json("report", "--run", number)[1] for number in range(10, 15)]
    assert [(each["verdict"], {(own["kind"], own["op"]) for own in each["findings"]}) for each in reports] == [
        ("pass", set()),
        ("pass", {("drift", "pow_scalar")}),
        ("pass", {("coverage-drop", "logit")}),
        ("regressed", {("lost-test", "logit")}),
        ("regressed", {("mismatch", "addr_")}),
    ]
