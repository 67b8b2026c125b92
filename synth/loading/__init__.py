"""From what a user gives (a file, a model, a function, keywords) to a problem."""

from synth.loading.problem import Problem, load, problem_of

__all__ = ["Problem", "load", "problem_of"]
