from kernelwatch.asv_plugin.run_reports import MeasuredPoint, print_run


def test_what_a_case_prints_at_several_points_is_shown_once(capsys):
    outputs = {"v1": "a warning", "v2": "a warning", "v3": "another"}
    points = [MeasuredPoint(name, {}, {}, {"case": text}, None) for name, text in outputs.items()]
    print_run(points, show_output=True)
    lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("v")]
    assert lines == ["case printed:", "a warning", "case printed:", "another"]
