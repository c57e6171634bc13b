"""The settings that rename ops, merge them and leave them out."""

from tests.library import found, tally


def test_ops_are_merged_and_left_out_alike_by_the_plan_and_by_the_jobs(library, farm):
    library.set('op_names.twice = ["double", "double_*"]\nignore_ops = ["model*"]').commit()
    library.test("tests/test_double_fast.py", "def test_fast():\n    assert mylib.double(torch.ones(1)) == 2")
    library.test("tests/test_models.py", "import absent\ndef test_it():\n    mylib.double(mylib.negate(1))").commit()
    assert tally(library.judge(farm)) == {"twice": (3, 0, 0), "negate": (1, 0, 0)}

    library.edit("mylib/double.py", "x * 2", "x + x").commit()
    report = library.judge(farm, ops=None)
    assert (report.verdict, tally(report)) == ("pass", {"twice": (3, 0, 0)})
    assert "The change also affects tests that `ignore_ops` leaves out: models." in report.run.notes

    library.edit("kernelfarm.toml", '"double_*"]', '"double_*"]\nop_names.model_x = "negate"').commit()
    assert [(op, case) for _, op, case, _ in found(library.judge(farm))] == [("negate", 'ignore_ops = ["model*"]')]
