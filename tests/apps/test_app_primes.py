import pytest

from apps.primes import count_primes, primes_up_to

APP = "primes.py"


def test_small_limits_agree_with_trial_division():
    for limit in range(1, 130):
        primes = [n for n in range(2, limit) if all(n % factor for factor in range(2, n))]
        assert primes_up_to(limit - 1) == primes
        for block in (1, 7, 1000):
            assert count_primes(limit, block)[-1][-1] == len(primes)


def test_known_counts(app, tmp_path):
    assert "664579 primes below 10000000" in app.run("--limit", 10**7, "--block", 10**6).stdout
    lines = (tmp_path / "out/primes.csv").read_text().splitlines()
    assert lines[1:3] == ["0,1000000,78498,78498", "1000000,2000000,70435,148933"]


def test_spar_gives_the_same_counts(app, app_device):
    arguments = ("--limit", 10**7, "--block", 700_001)
    assert app.digest(*arguments, device=app_device) == app.digest(*arguments)


@pytest.mark.parametrize("option", ["--limit", "--block"])
def test_bad_options(app, option):
    assert "must be at least 1" in app.complaint(option, 0)
