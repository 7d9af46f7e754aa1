import os
import subprocess
import sys

import pytest

from deepbelief.engine.fingerprint import describe

IMPORTS = """
import functools, threading, numpy as np, torch
from sklearn.model_selection import KFold, PredefinedSplit
from deepbelief.models.fitness import Fitness
from deepbelief.trainers import CD, ES
"""
# Each makes a `setting` that depends on the number put in for N.
PROGRAMS = {
    "constant": "setting = lambda x: x ** N",
    "operation": "setting = [lambda x: x + x, lambda x: x * x][N - 1]",
    "closure": "setting = (lambda power: lambda x: x ** power)(N)",
    "default": "def setting(x, *, power=N): return x ** power",
    "global": "power = N; setting = lambda x: [item ** power for item in x]",
    "helper": "def helper(x): return helper(x - N)\nsetting = lambda x: helper(x)",
    "tensor": "weights = torch.ones(5000).bfloat16(); weights[2500] = N; setting = lambda x: x * weights",
    "module": "net = torch.nn.Linear(1, 1, bias=False); net.weight.data.fill_(N); setting = net",
    "partial": "setting = functools.partial(torch.pow, exponent=N)",
    "builtin": "loss = [torch.abs, torch.square][N - 1]; setting = lambda x: loss(x)",
    "cached": "setting = functools.cache(lambda x: x + N)",
    "method": "class Loss:\n def of(self, x): return self.power\nloss = Loss(); loss.power = N; setting = loss.of",
    "class": "class Own(CD):\n def start(self, task): return super().start(N)\nsetting = Own()",
    "nested": "setting = ES(fitness=Fitness(lambda x: x in {'a', 'b', 'c', N}))",
    "unpicklable": "lock = threading.Lock(); setting = lambda x: (lock, N)",
    "long folds": "folds = np.zeros(5000); folds[2500] = N; setting = PredefinedSplit(folds)",
    "shuffled folds": "setting = KFold(shuffle=True, random_state=np.random.RandomState(N))",
}


def described(program, number):
    names = {"__name__": "script"}
    exec(IMPORTS + program.replace("N", str(number)), names)
    return describe(names["setting"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_code_counts_by_what_it_does(name):
    assert described(PROGRAMS[name], 1) == described("\n\n" + PROGRAMS[name], 1) != described(PROGRAMS[name], 2)


def test_another_process_agrees():
    script = "from test_fingerprint import *; print([described(program, 1) for program in PROGRAMS.values()])"
    options = {"cwd": os.path.dirname(__file__), "env": os.environ | {"PYTHONHASHSEED": "1"}, "text": True}
    printed = subprocess.check_output([sys.executable, "-c", script], **options)
    assert printed.strip() == str([described(program, 1) for program in PROGRAMS.values()])
