"""What `pullback init` and `pullback check` make of problem files, observations and programs."""

import re
import sys

import pytest
from bridges import Mock
from commands import DATA, ECHO, PROBLEM, Folder, shell
from scipy.stats import halfnorm, norm

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the models are POSIX programs")
OBSERVED, PREDICTED = [0.5, 2.25, 1.5], [0, 1, 0]


@pytest.fixture
def pullback(tmp_path):
    return Folder(tmp_path)


def log_likelihood(pullback, *arguments):
    return float(re.search(r"log-likelihood +(\S+)", pullback("check", *arguments))[1])


def test_the_template_works_and_is_not_overwritten(pullback):
    assert "--force" in pullback("init", code=1)
    assert (pullback.path / "problem.toml").read_text() == PROBLEM
    pullback("init", "--force")
    assert "observations.csv cannot be read" in pullback("check", code=1)
    (pullback.path / "observations.csv").write_text("value\n7\n2.5\n")
    assert 'cannot start "./simulator"' in pullback("check", code=1)
    (pullback.path / "simulator").write_text("#!/bin/sh\ncat\n")
    assert "Make it executable" in pullback("check", code=1)
    (pullback.path / "simulator").chmod(0o755)
    found = log_likelihood(pullback, "--at", "amount=7")
    assert found == pytest.approx(2 * norm.logpdf(0, scale=0.1))
    assert "'summary'" in pullback("sumary", code=2)


@pytest.mark.parametrize(
    ("noise", "sd"),
    [
        ("sd = 0.5", 0.5),
        ('column = "error"', [0.1, 0.2, 0.4]),
        ("relative = 0.5", [0.25, 1.125, 0.75]),
        ('prior = "HalfNormal(2)"', halfnorm(scale=2).median()),
    ],
)
def test_each_kind_of_noise_gives_its_density(pullback, noise, sd):
    pullback.write("sd = 0.5", noise)
    assert log_likelihood(pullback) == pytest.approx(norm.logpdf(OBSERVED, PREDICTED, sd).sum())


def test_columns_go_row_by_row_and_missing_cells_keep_their_place(pullback):
    changes = [*shell("echo 1 2 nan 4"), '"y"', '["y", "z"]', "sd = 0.5", "sd = [1, 3]"]
    pullback.write(*changes, data="z,y\n20,10\n40,\n")
    assert 'data.csv, line 3: column "y" has no number' in pullback("check", code=1)
    pullback.write(*changes, "file =", "skip_missing = true\nfile =", data="z,y\n20,10\n40,\n")
    expected = norm.logpdf([10, 20, 40], [1, 2, 4], [1, 3, 3]).sum()
    assert log_likelihood(pullback) == pytest.approx(expected)


def test_files_as_people_save_them_give_the_clean_result(pullback):
    clean = log_likelihood(pullback)
    spreadsheet = "Run 7;;\n\n" + DATA.replace(",", ";").replace(".", ",").upper() + ";;\n\n"
    changes = ["[noise]\nsd = 0.5", '[Noise]\nSD = "0,5"', "Normal(1, 2)", "normal(1,0; 2)"]
    changes += ["\n[parameters]", "\ufeff[PARAMETERS]", "\n", "\r\n"]
    pullback.write(*changes, data="\ufeff" + spreadsheet.replace("\n", "\r\n"))
    assert log_likelihood(pullback) == clean
    pullback.write(data="t;y\n1;1.500\n2;2\n3;1\n")
    assert 'line 2: in column "y", "1.500" could be 1.5 or 1500' in pullback("check", code=1)
    pullback.write("file =", 'decimal = ","\nfile =', data="t;y\n1;1.500\n2;2\n3;1\n")
    assert "1500.0" in pullback("check")


@pytest.mark.parametrize(
    "data",
    [
        "Y, kg;Time, s\n7,3;0,5\n5,9;1,5\n6,1;2,5\n",
        "Y,kg;Note\n7,3;dry\n5,9;wet\n6,1\n",
        "Y, kg\tTime, s\n7,3\t0,5\n5,9\t1,5\n6,1\t2,5\n",
        "Y, kg\n7,3\n5,9\n6,1\n",
        "Y,kg\n7,3\n5,9\n6\n",
        "Y,kg\n7,3\n5,9\n6,05\n",
        "Y,kg\n7,3\n5,9\n6,1\n",
        "Y,kg\r\n7,3\r\n5,9\r\n-6,0\r\n",
        "Y,kg\n7,3\n5,9\n1.006,25\n",
    ],
)
def test_a_comma_in_a_title_does_not_cut_the_numbers(pullback, data):
    title = re.match(r"Y, ?kg", data)[0]
    pullback.write(data=data)
    doubt = f'line 2: the commas in "7,3.*look like decimal marks, under the header "{title}"'
    assert re.search(doubt, pullback("check", code=1))
    pullback.write('"y"', f'"{title}"', data=data)
    assert re.search(r"7\.3\b.*5\.9\b", pullback("check"), re.DOTALL)


@pytest.mark.parametrize(
    ("data", "setting", "values"),
    [
        ("t,y\n3,7\n9,5\n0,6\n", "", [7, 5, 6]),
        ("y,t\n7,5\n5,10\n6,15\n", "", [7, 5, 6]),
        ("y,t\n7,3\n5.5,9\n6,0\n", "", [7, 5.5, 6]),
        ("y,t\n7,3\n5,9\n6,0\n", 'decimal = "."', [7, 5, 6]),
        ("y, t\n7, 3\n5, 9\n6, 1\n", "", [7, 5, 6]),
        ("y, t\n7,3\n5,9\n6,1\n", 'decimal = "."', [7, 5, 6]),
        ("y,note\n7,a;b\n1.234,c;d\n6,\n", "", [7, 1.234, 6]),
        ("t\ty\n1\t7.000\n2\t1.234\n3\t6.000\n", "", [7, 1.234, 6]),
        ("t;y\n0,5;7\n1;1,234\n2;6\n", "", [7, 1.234, 6]),
    ],
)
def test_plain_tables_raise_no_doubt(pullback, data, setting, values):
    pullback.write("file =", setting + "\nfile =", data=data)
    assert log_likelihood(pullback) == pytest.approx(norm.logpdf(values, PREDICTED, 0.5).sum())


@pytest.mark.parametrize(
    "data",
    [
        "Datum;y\n15.03;987\n16.03;1.234\n17.03;1.520\n",
        "Datum;y\n15.03;1.234\n16.03;1.100\n17.03;1.520\n",
        "Datum\ty\n15.03\t987\n16.03\t1.234\n17.03\t1.520\n",
        "t\ty\n1\t-987\n2\t1.234\n3\t1.520\n",
        "y\n987\n1.234\n1.520\n",
    ],
)
def test_a_point_that_may_part_thousands_is_asked_about(pullback, data):
    pullback.write(data=data)
    assert '"1.234" could be 1.234 or 1234: say decimal' in pullback("check", code=1)


def test_two_columns_of_integers_are_two_if_the_problem_names_both(pullback):
    pullback.write("sd = 0.5", 'column = "t"', data="y,t\n7,3\n5,9\n6,1\n")
    expected = norm.logpdf([7, 5, 6], PREDICTED, [3, 9, 1]).sum()
    assert log_likelihood(pullback) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("noise", "first", "is_clear"),
    [
        ("sd = 0.5", "1.234", True),
        ("sd = 2", "101.325", True),
        ('prior = "HalfNormal(1)"', "1.234", True),
        ("relative = 0.1", "0.234", True),
        ("sd = 50", "1.234", False),
        ('prior = "HalfNormal(100)"', "1.234", False),
        ("relative = 0.1", "1.234", False),
    ],
)
def test_the_noise_tells_three_decimals_from_thousands(pullback, noise, first, is_clear):
    pullback.write("sd = 0.5", noise, data=f"y\n{first}\n2.500\n1.520\n")
    if is_clear:
        assert re.search(rf" {first} .* 2\.5 .* 1\.52 ", pullback("check"), re.DOTALL)
    else:
        doubt = 'line 2: in column "y", "1.234" could be 1.234 or 1234: say decimal'
        assert doubt in pullback("check", code=1)


def test_a_count_that_differs_points_to_an_empty_line(pullback):
    pullback.write(data="y\n0.5\n\n1.5\n\n")
    assert "2 observations, down to line 4 (line 3 is empty" in pullback("check", code=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("column", "colunm", 'line 11: "colunm" is not a key of [observations]; did you mean "col'),
        ("[parameters]", "[priors]", 'did you mean "parameters"?'),
        ("seed = 1", "timeout = 5", "it belongs under [model]"),
        ("seed = 1", "seed = 1\nSeed = 2", '"Seed" is given twice'),
        ("seed = 1", "seed = -1", "must be a whole number"),
        ("seed = 1", "chains = 8", "goes only with the methods"),
        ("seed = 1", 'name = "sampel"', 'did you mean "sample"?'),
        ("sd = 0.5", "sd = 0,5", "line 14: a number takes a decimal point"),
        ("sd = 0.5", "sd = 0.5\nrelative = 1", "keep one"),
        ("sd = 0.5", "", 'needs one of the keys "sd"'),
        ("sd = 0.5", 'prior = "Normal(0, 1)"', "a law of positive numbers"),
        ('"Normal(0, 1)"', "Normal(0, 1)", "text must be in quotes"),
        ("Normal(1, 2)", "Normal(1, -2)", 'line 4: "b" cannot be "Normal(1, -2)": sd must be'),
        (ECHO, 'command = "python3 model.py"', 'write it as ["python3", "model.py"]'),
        (ECHO, ECHO + '\noutput = "log-likelihood"', "has no use beside a log-likelihood"),
        (*shell("echo ${a} 1 2"), "would leave a $ before the value: write {a}"),
        (*shell("cat ${folder}/out"), "write {folder}"),
        (*shell("echo ${HOME:+1}"), "printed 1 number"),
        (*shell("echo $a $b"), "printed 2 numbers, but data.csv has 3 observations"),
        (*shell("echo 0,5 1,5 2"), "seems to print decimal commas"),
        (*shell("echo 1 -1.#INF 3"), "the likelihood is zero there"),
        (*shell("echo Solving; echo 1 2 3"), 'printed "Solving", which is not a number'),
        (*shell("echo bad mesh >&2; exit 7"), "exit status: 7\n  stderr: bad mesh"),
        (*shell("kill -ILL $$"), "SIGILL"),
        (*shell("echo 1 nan 3"), "gave NaN"),
        (*shell("yes 1"), "printed more than 64 MiB"),
        (*shell("sleep 60", "timeout = 0.1"), "killed after the timeout of 100ms"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named(pullback, old, new, message):
    pullback.write(old, new)
    assert message in pullback("check", code=1)


def test_a_program_gets_no_shell_and_may_have_its_own_folder_and_retries(pullback):
    pullback.write(ECHO, 'command = ["echo", "1 2 3 #", "$(touch made)", ">", "made"]')
    pullback("check")
    script = 'test -z "$(ls)" && touch made && echo >> {folder}/tries && cat {folder}/data.csv'
    script += " > /dev/null && test $(wc -l < {folder}/tries) = 3 && echo $a $b $a"
    pullback.write(*shell(script, "scratch = true", "retries = 2"))
    assert log_likelihood(pullback) == pytest.approx(norm.logpdf(OBSERVED, PREDICTED, 0.5).sum())
    assert not (pullback.path / "made").exists()


def test_a_server_is_held_against_the_problem(pullback):
    clean = log_likelihood(pullback)
    with Mock(lambda x: [[*x[0], *x[1]], x[0]], [1, 1], [2, 1]) as mock, Mock(None, [2]) as other:
        pullback.write(ECHO, f'url = "{mock.url}"\nconfig = {{ level = 2, mesh = [0.5, "a"] }}')
        assert log_likelihood(pullback) == clean
        assert mock.queries[0]["config"] == {"level": 2, "mesh": [0.5, "a"]}
        pullback.write(ECHO, f'url = "{other.url}"')
        assert "gives 1 number, but data.csv has 3 observations" in pullback("check", code=1)
