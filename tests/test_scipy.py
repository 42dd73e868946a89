"""SciPy's distributions and special functions give in a definition what they give on arrays."""

import contextlib
import warnings
from functools import cache

import numpy as np
import pytest
from scipy import special, stats
from scipy.stats._distr_params import distcont, distdiscrete

import tvmop
from tvmop.frontend.lowerings import table

CONTINUOUS, DISCRETE = (
    {name: shapes for name, shapes in own if isinstance(name, str) and name != "poisson_binom"}
    for own in (distcont, distdiscrete)
)
COMMON = (
    "norm t gamma beta lognorm expon laplace logistic cauchy chi2 f uniform weibull_min invgamma genpareto "
    "poisson binom nbinom bernoulli geom"
).split()


def as_op(name, methods):
    """Its arguments are x, the shapes, loc, and for a continuous one scale."""
    distribution, count = getattr(stats, name), len((CONTINUOUS | DISCRETE)[name]) + 2 + (name in CONTINUOUS)
    listed = ", ".join(f"a{k}" for k in range(count))
    calls = "".join(f"distribution.{method}({listed}), " for method in methods)
    return tvmop.defop("op", dtype="float64")(eval(f"lambda {listed}: ({calls})", {"distribution": distribution}))


@cache
def traceable(name, method):
    with contextlib.suppress(tvmop.DefinitionError):
        return bool(as_op(name, [method]).interface)
    return False


def inside(name):
    shapes, placing = (CONTINUOUS | DISCRETE)[name], (0.5, 1.5) if name in CONTINUOUS else (1,)
    x = getattr(stats, name).ppf([0.003, 0.11, 0.37, 0.62, 0.88, 0.996], *shapes, *placing)
    return x, *map(float, (*shapes, *placing))


def assert_right(name, methods):
    op, (x, *others) = as_op(name, methods), inside(name)
    edges = [np.nan, *getattr(stats, name).support(*others), x[0] - 100.25, x[-1] + 0.5]
    x = np.concatenate([x, [edge for edge in edges if not np.isinf(edge)]])
    for parameters in others, [np.nan, *others[1:]], [*others[:-1], -1.0]:
        for method, got in zip(methods, op(x, *parameters), strict=True):
            with warnings.catch_warnings(action="ignore"):
                expected = getattr(getattr(stats, name), method)(x, *parameters)
            if method == "logcdf" and np.isnan(got).all():  # SciPy's is 0 past a discrete support that is not valid
                expected = expected + getattr(stats, name).cdf(x, *parameters)
            np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-13, err_msg=f"{name}.{method}")


def test_most_continuous_distributions_have_their_densities():
    assert sum(traceable(name, "pdf") and traceable(name, "logpdf") for name in CONTINUOUS) >= 85


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_a_distribution_is_right_or_refused(name, request):
    methods = ["pdf", "logpdf"] if name in CONTINUOUS else ["pmf", "logpmf"]
    if request.config.getoption("thorough"):
        methods += ["cdf", "sf", "logcdf", "logsf", "ppf"]
    if found := [method for method in methods if traceable(name, method)]:
        assert_right(name, found)
    else:
        with pytest.raises(tvmop.DefinitionError, match=rf"line 1\): scipy.stats.{name}.p.f is not available"):
            as_op(name, methods)(*inside(name))


@pytest.mark.parametrize("name", COMMON)
def test_a_common_distribution_has_its_cdf_and_gradients(name):
    methods = ["logpdf" if name in CONTINUOUS else "logpmf", "cdf"]
    assert_right(name, methods)
    op, args = as_op(name, methods), inside(name)
    smooth = range(len(args)) if name in CONTINUOUS else [len(args) - 2]
    gradients = op.vjp((np.ones(6), np.ones(6)), *args)
    for k in smooth:
        ends = (op.__wrapped__(*args[:k], args[k] + step, *args[k + 1 :]) for step in (1e-7, -1e-7))
        slopes = np.subtract(*(np.sum(own, axis=0) for own in ends)) / 2e-7
        np.testing.assert_allclose(gradients[k], slopes.sum() if k else slopes, rtol=2e-5, atol=1e-6)


PRIOR = stats.t(4, scale=2)


def test_distributions_may_be_frozen_and_take_keywords():
    def log_posterior(x, mean):
        return (
            stats.norm(loc=mean, scale=PRIOR.std()).logpdf(x) + PRIOR.logpdf(mean) + stats.norm.ppf(q=special.expit(x))
        )

    x = np.float32([-1, 0.5, 3])
    got = tvmop.defop(log_posterior)(x, x[::-1])
    assert got.dtype == "float32"
    np.testing.assert_allclose(got, log_posterior(x, x[::-1]), rtol=1e-5)


SPECIAL = [
    name.rpartition(".")[2]
    for name in table.TABLE
    if isinstance(getattr(special, name.removeprefix("scipy.special."), None), np.ufunc)
]


@pytest.mark.parametrize("name", SPECIAL)
def test_a_special_function(name, random):
    ufunc = getattr(special, name)
    args = [random.uniform(0.05, 9 if k < 2 else 1, 50) for k in range(ufunc.nin)]
    if name in ("gamma", "rgamma", "cosm1", "exprel", "entr", "stdtr", "beta", "poch", "boxcox", "rel_entr"):
        args[-1] = np.concatenate([args[-1][4:] - 4, [0, 1e-10, 1e-3, np.nan]])
    lambdas = [lambda a: ufunc(a), lambda a, b: ufunc(a, b), lambda a, b, c: ufunc(a, b, c)]
    op = tvmop.defop("op", dtype="float64")(lambdas[ufunc.nin - 1])
    np.testing.assert_allclose(op(*args), ufunc(*args), rtol=1e-11)
    tvmop.check_grad(op, *(own[np.isfinite(ufunc(*args))][:8] for own in args))


def test_polygamma():
    x = np.array([0.3, 4])
    np.testing.assert_allclose(tvmop.defop("op")(lambda x: special.polygamma(2, x))(x), special.polygamma(2, x))
