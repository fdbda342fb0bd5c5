"""What an eval found. `--json` writes these, and `--baseline` reads them back."""

from collections import Counter

from msgspec import Struct

from gateway.tools.argument_errors import as_json, brief


class Call(Struct):
    name: str
    arguments: object  # the model's own text, if that is not JSON
    status: str
    result: str

    def __str__(self) -> str:
        return f"{self.name}({brief(as_json(self.arguments), 200)})"


class Trial(Struct):
    """One run of a case."""

    passed: bool
    differences: list[str]
    error: str  # why the run ended with no answer
    calls: list[Call]
    answer: str
    input_tokens: int
    output_tokens: int
    cost: float
    seconds: float

    @property
    def problems(self) -> list[str]:
        return [f"error: {self.error}"] if self.error else self.differences


class CaseResult(Struct):
    name: str
    pass_rate: float = 0
    trials: list[Trial] = []

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        self.pass_rate = self.passes / len(self.trials)

    @property
    def passes(self) -> int:
        return sum(trial.passed for trial in self.trials)

    def explanation(self) -> list[str]:
        """Report lines for each distinct failure, with the calls and answer of the first trial that had it."""
        failed = [trial for trial in self.trials if not trial.passed]
        lines = []
        for problems, times in Counter(tuple(trial.problems) for trial in failed).most_common():
            trial = next(trial for trial in failed if tuple(trial.problems) == problems)
            share = f" ({times} of {len(self.trials)} runs)" if len(self.trials) > 1 else ""
            lines += [f"- {problem}{share}" for problem in problems]
            lines += [f"  called: {call} -> {call.status}" for call in trial.calls]
            lines += [] if trial.error else [f"  answer: {as_json(brief(trial.answer, 300))}"]
        return lines


class EvalResult(Struct):
    model: str
    cases: list[CaseResult]

    @property
    def rates(self) -> dict[str, float]:
        return {case.name: case.pass_rate for case in self.cases}

    def worse_than(self, baseline: "EvalResult | None") -> list[CaseResult]:
        """The cases whose pass rate has fallen. One that the baseline lacks counts as having always passed."""
        before = baseline.rates if baseline else {}
        return [case for case in self.cases if case.pass_rate < before.get(case.name, 1)]
