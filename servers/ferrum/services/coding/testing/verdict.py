"""From a job and its report to a verdict. Only a complete run in which a test passed is a pass."""

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.services.coding.testing.report import FAILING, Report

NOTHING_COLLECTED = 5  # pytest's exit code

_SHOWN_FAILURES = 10
_RESULT_BYTES = 14 * 1024 * 1024
_OUTPUT_CHARACTERS = 2000


def judge(
    job: runner_pb2.RunCommandResponse, report: Report, all_results: bool
) -> pb.RunTestsResponse:
    failures = [result for result in report.results if result.outcome in FAILING]
    passed = sum(result.outcome == pb.TEST_OUTCOME_PASSED for result in report.results)
    wanted = report.results if all_results else failures
    shown = _fitting(wanted if all_results else wanted[:_SHOWN_FAILURES])
    response = pb.RunTestsResponse(
        passed=passed,
        failed=len(failures),
        skipped=len(report.results) - passed - len(failures),
        results=shown,
        results_omitted=len(wanted) - len(shown),
        framework=report.framework,
        output=_tail(job),
        isolation=job.isolation,
        seconds=job.seconds,
        patches=report.patches if all_results else (),
    )
    response.status, response.message = _verdict(job, report, response)
    if report.advice and response.status != pb.TEST_STATUS_PASSED:
        response.message += f"; {report.advice}"
    return response


def _verdict(
    job: runner_pb2.RunCommandResponse, report: Report, counts: pb.RunTestsResponse
) -> tuple["pb.TestStatus.ValueType", str]:
    tally = f"{counts.passed} passed, {counts.failed} failed, {counts.skipped} skipped"
    if job.status == runner_pb2.JOB_STATUS_TIMED_OUT:
        return pb.TEST_STATUS_TIMED_OUT, job.message
    if report.hung:
        return pb.TEST_STATUS_TIMED_OUT, "a test wouldn't stop at its time limit, so the run ended"
    if job.status != runner_pb2.JOB_STATUS_EXITED:
        return pb.TEST_STATUS_ERROR, job.message
    if report.broken:
        return pb.TEST_STATUS_ERROR, f"{report.broken} (exit code {job.exit_code})"
    if counts.failed:
        return pb.TEST_STATUS_FAILED, tally
    if report.incomplete:
        return pb.TEST_STATUS_ERROR, report.incomplete
    code = 0 if report.any_exit_code else job.exit_code
    if not counts.passed and code in (0, NOTHING_COLLECTED):
        return (
            pb.TEST_STATUS_NO_TESTS,
            "every test was skipped" if counts.skipped else "no test ran",
        )
    if code:
        return pb.TEST_STATUS_ERROR, f"exit code {job.exit_code}, with {tally}; see `output`"
    return pb.TEST_STATUS_PASSED, tally


def _fitting(results: list[pb.TestResult]) -> list[pb.TestResult]:
    size = 0
    for count, result in enumerate(results):
        size += result.ByteSize() + 8
        if size > _RESULT_BYTES:
            return results[:count]
    return results


def _tail(job: runner_pb2.RunCommandResponse) -> str:
    streams = [text.strip() for text in (job.stdout, job.stderr) if text.strip()]
    return "\n".join(text[-_OUTPUT_CHARACTERS // len(streams) :] for text in streams)
